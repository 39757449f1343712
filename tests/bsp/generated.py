"""Random kernels that are free of races, and a check of one against the reference interpreter."""

import random

import numpy as np

import gpudds as gd
from tests.bsp.reference import function_from, interpret

LOCALS = ("a", "b", "c", "small")
ROOM = 12
"""No program ends with more than this many threads for each that it started with."""


class _Writer:
    def __init__(self, seed, forks):
        self.random, self.forks = random.Random(seed), forks
        self.pick = self.random.choice

    def uniform(self):
        return self.pick(["k", "n", "t.size", "len(x)", "x[1]", "t.get(0, a)", "1", "2", "(k + n)"])

    def other(self):
        near = ["max(t.rank - 1, 0)", "min(t.rank + 2, t.size - 1)", "(t.rank + 1) % t.size", "t.rank"]
        return self.pick(
            [*near, "(t.rank - 1) % t.size", "t.size - 1 - t.rank", f"{self.pick(LOCALS)} % t.size"]
        )

    def value(self, depth=2):
        if not depth:
            return self.pick(
                [*LOCALS, *LOCALS, "t.rank", "i", self.uniform(), str(self.random.randint(-3, 9))]
            )
        a, b = self.value(depth - 1), self.value(self.random.randrange(depth))
        return self.pick(
            [
                f"({a} {self.pick('+-*^&|')} {b})",
                f"({a} {self.pick(['//', '%'])} {self.pick([3, -4, 7])})",
                f"{self.pick(['min', 'max'])}({a}, {b})",
                f"({a} if {self.test(depth - 1)} else {b})",
                f"({a} {self.pick(['and', 'or'])} {b})",
                f"t.get({self.other()}, {self.pick(LOCALS)})",
                f"(t.get(t.rank - 1, {self.pick(LOCALS)}) if t.rank > 0 else {b})",
                f"x[{a} % len(x)]",
                f"x[-1 - {a} % 2]",
                f"clamp({a}, {b})",
            ]
        )

    def test(self, depth=1):
        a, b = self.value(depth), self.value(0)
        edge = self.pick(["t.rank == 0", "t.rank < t.size - 1", "t.rank + 1 >= len(x)"])
        return self.pick([f"{a} < {b}", f"{a} % 2 == 0", f"0 <= {a} < {b}", f"not {a} > {b}", edge])

    def local(self, depth, in_loop):
        """A statement with no barrier in it."""
        name = self.pick(LOCALS[:3])
        kinds = ["assign"] * 3 + ["put", "swap", "float", "small"] + ["if", "for"] * (depth > 0)
        match self.pick(kinds + ["leave"] * in_loop):
            case "assign":
                return [f"{name} = {self.value()} % 101"]
            case "put":
                return [f"t.put({self.other()}, {name}, {self.value(1)} % 101 - 50)"]
            case "swap":
                return ["a, b = b, a"]
            case "float":
                return [f"f = t.get({self.other()}, f) * 0.5 + {name}", f"t.put({self.other()}, f, -f)"][
                    : self.pick([1, 2])
                ]
            case "small":
                return [f"small = np.int8({self.value(1)} % 100 - 50)"]
            case "leave":
                return [f"if {self.test()}:", f"    {self.pick(['break', 'continue'])}"]
            case "if":
                yes, no = (self.block(self.local, depth - 1, in_loop) for _ in range(2))
                return [f"if {self.test()}:", *yes, *self.pick([[], ["else:", *no]])]
        return [
            f"for j in range({self.value(0)} % 4):",
            f"    {name} += j",
            *self.block(self.local, depth - 1, True),
        ]

    def block(self, statement, *arguments):
        return [f"    {line}" for _ in range(self.random.randint(1, 3)) for line in statement(*arguments)]

    def collective(self, in_loop):
        name = self.pick(LOCALS[:3])
        operand = self.pick([name, self.value(1), f"(1 if {self.test()} else 0)"])
        if self.forks and not in_loop and self.random.random() < 0.2:
            self.forks -= 1
            return [f"{name} = t.fork(max({operand} % 4, t.rank == 0))"]
        return self.pick(
            [
                ["t.barrier()"],
                [f"{name} = ({self.value(0)} + t.scan({operand})) % 101"],
                [f"k = t.reduce({operand}, {self.pick(['sum', 'min', 'max', 'any', 'all'])!r}) % 7"],
                [f"t.sort_by({self.pick([operand, 'f'])})"],
                [f"t.split({self.pick([operand, self.test()])})"],
                [f"t.kill(t.rank > 0 and {self.value(1)} % 5 == 1)"],
            ]
        )

    def any(self, depth, in_loop):
        test = f"{self.uniform()} % {self.pick([2, 3])}"
        match self.pick(
            ["local"] * 3 + ["cut"] * 3 + ["k"] + ["if", "for", "while"] * (depth > 0) + ["leave"] * in_loop
        ):
            case "local":
                return self.local(1, False)
            case "cut":
                return self.collective(in_loop)
            case "k":
                return [f"k = ({self.uniform()} + k) % 5"]
            case "leave":
                return [f"if {test}:", f"    {self.pick(['break', 'continue'])}"]
            case "if":
                yes, no = (self.block(self.any, depth - 1, in_loop) for _ in range(2))
                return [f"if {test}:", *yes, *self.pick([[], ["else:", *no]])]
            case "for":
                return [f"for _ in range({test} + 1):", *self.block(self.any, depth - 1, True)]
        turn = f"turn{depth}"
        head = [f"{turn} = 0", f"while t.reduce(a + {turn}, 'min') % 3 and {turn} < 2:", f"    {turn} += 1"]
        return head + self.block(self.any, depth - 1, True)


def clamp(value, limit):
    if value > limit:
        return limit
    for step in range(3):
        if value + step == limit:
            return step
    return value


def generated_source(seed, length=5):
    writer = _Writer(seed, forks=2)
    lines = [
        "i, k = t.rank, n",
        "a, b, c, small, f = x[i], i, 3, np.int8(i % 5), 1.0",
        "t.barrier()",
        *(line for _ in range(length) for line in writer.any(2, False)),
        f"keep = {writer.test()}",
        "slot = t.scan(keep)",
        f"out[t.rank, 0], out[t.rank, 1], out[t.rank, 2] = a, {writer.value()}, f",
        "if keep:",
        f"    kept[slot] = {writer.value(1)}",
        "return k, t.size",
    ]
    return "def program(t, x, n, out, kept):\n" + "".join(f"    {line}\n" for line in lines)


class _Int8:
    """The interpreter does its arithmetic in Python's integers, as a kernel does in 64 bits."""

    int8 = int


def check_generated(seed, size=9, length=5, to_device=np.asarray, to_host=np.asarray):
    source = generated_source(seed, length)
    x = np.random.default_rng(seed).integers(-20, 50, max(size, 2))
    expected = np.zeros((ROOM * size, 3)), np.zeros(ROOM * size, int)
    outputs = [to_device(array.copy()) for array in expected]
    result = interpret(function_from(source, clamp=clamp, np=_Int8), size, x, seed % 4, *expected)
    kernel = gd.bsp.kernel(function_from(source, clamp=clamp))
    assert kernel.spawn(size)(to_device(x), seed % 4, *outputs) == result, source
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(to_host(output), wanted, source)
