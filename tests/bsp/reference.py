"""A plain interpreter of kernels: each logical thread is a Python generator, which yields at every barrier.

It shares nothing with the compiler. A thread's locals live in a dict, so that puts and forks can reach them;
`fork` copies a generator by replaying it.
"""

import ast
import inspect
import linecache
import math
import textwrap
from collections import deque
from itertools import accumulate, count

import numpy as np

_YIELDING = ("barrier", "reduce", "scan", "sort_by", "split", "kill", "fork")
_REDUCTIONS = {"sum": sum, "prod": math.prod, "min": min, "max": max, "any": any, "all": all}
_cells = count()


def function_from(source, name="program", **names):
    """Define a function as a notebook does: its source is only in `linecache`."""
    source, file = textwrap.dedent(source).lstrip("\n"), f"<cell {next(_cells)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    namespace = {"np": np, "math": math, "__name__": "__main__", **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace[name]


class _Generator(ast.NodeTransformer):
    def __init__(self, names):
        self.names = names

    def visit_Name(self, node):
        if node.id not in self.names:
            return node
        return ast.Subscript(ast.parse("t.locals", mode="eval").body, ast.Constant(node.id), node.ctx)

    def visit_Call(self, node):
        method = node.func.attr if getattr(getattr(node.func, "value", None), "id", None) == "t" else None
        if method in ("get", "put"):
            node.args[1] = ast.Constant(node.args[1].id)
        self.generic_visit(node)
        if method not in _YIELDING:
            return node
        request = [ast.Constant(method), *node.args, *(word.value for word in node.keywords)]
        return ast.Yield(ast.Tuple(request, ast.Load()))


def _generator_function(function):
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    definition = tree.body[0]
    definition.decorator_list = []
    transformer = _Generator(set(function.__code__.co_varnames) - {"t"})
    definition.body = [*map(transformer.visit, definition.body), *ast.parse("return; yield").body]
    definition.args.args, definition.args.defaults = definition.args.args[:1], []
    namespace = dict(function.__globals__)
    exec(compile(ast.fix_missing_locations(tree), "<reference>", "exec"), namespace)
    return namespace[definition.name]


class _Array:
    """Gives Python's numbers, and keeps a replayed thread from reading or writing anew."""

    def __init__(self, thread, array):
        self.thread, self.array, self.shape, self.size = thread, array, array.shape, array.size

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        return self.thread.observed(lambda: self.array[index].item())

    def __setitem__(self, index, value):
        self.thread.observed(lambda: self.array.__setitem__(index, value))


class _Thread:
    def __init__(self, world, parent=None):
        self.world, self.inputs, self.log = world, [], []
        self.replay = deque(parent.log if parent else ())
        self.locals = {n: _Array(self, v) if isinstance(v, np.ndarray) else v for n, v in world.given.items()}
        self.generator = world.body(self)
        for step in parent.inputs if parent else ():
            self.resume(*step)

    def observed(self, action):
        self.log.append(self.replay.popleft() if self.replay else action())
        return self.log[-1]

    def resume(self, rank, size, landed, reply):
        self.inputs.append((rank, size, landed, reply))
        self.rank, self.size = rank, size
        self.locals.update(landed)
        try:
            return self.generator.send(reply)
        except StopIteration as stop:
            return "end", stop.value

    def _checked(self, rank):
        if not 0 <= rank < self.size:
            raise IndexError(f"rank {rank}")
        return rank

    def get(self, rank, name):
        return self.observed(lambda: self.world.seen[self._checked(rank)][name])

    def put(self, rank, name, value):
        self.observed(lambda: self.world.puts[self._checked(rank)].update({name: value}))


class _World:
    def __init__(self, function, arguments):
        self.body = _generator_function(function)
        self.given = dict(zip(function.__code__.co_varnames[1:], arguments, strict=False))
        self.seen, self.puts = [], []


def _regrouped(kind, requests):
    """The old rank of each thread after a barrier, and what each is told."""
    ranks = range(len(requests))
    values = [request[1] if len(request) > 1 else None for request in requests]
    order, replies = list(ranks), None
    if kind == "reduce":
        replies = [_REDUCTIONS[(*requests[0], "sum")[2]](values)] * len(ranks)
    elif kind == "scan":
        replies = list(accumulate(values, initial=0))[:-1]
    elif kind in ("sort_by", "split"):
        order.sort(key=lambda rank: values[rank] if kind == "sort_by" else bool(values[rank]))
    elif kind == "kill":
        order = [rank for rank in ranks if not values[rank]]
    elif kind == "fork":
        order = [rank for rank in ranks for _ in range(values[rank])]
        replies = [child for rank in ranks for child in range(values[rank])]
    return order, replies or [None] * len(order)


def interpret(function, size, *arguments):
    """Run the function on `size` threads, and return its result; None if no thread is left."""
    world = _World(getattr(function, "py_func", function), arguments)
    threads = [_Thread(world) for _ in range(size)]
    landed, replies = [{}] * size, [None] * size
    while threads:
        world.puts = [{} for _ in threads]
        requests = [t.resume(r, len(threads), landed[r], replies[r]) for r, t in enumerate(threads)]
        [kind] = {request[0] for request in requests}
        if kind == "end":
            [result] = {request[1] for request in requests}
            return result
        order, replies = _regrouped(kind, requests)
        landed = [world.puts[old] for old in order]
        world.seen = [threads[old].locals | world.puts[old] for old in order]
        is_copy = [kind == "fork" and reply > 0 for reply in replies]
        threads = [
            _Thread(world, threads[o]) if copy else threads[o] for o, copy in zip(order, is_copy, strict=True)
        ]
    return None
