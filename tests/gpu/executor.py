"""Run a kernel's own Python source, with a greenlet for each CUDA thread.

Threads resume in seeded random order. Every access is bounds-checked, and shared memory refuses a value that
was never written, and two threads' conflicting accesses with no barrier between them.

A new primitive in `gpudds_kernels.cuda.compiler` needs a function of the same name here, marked `@twin`.
"""

import random
from functools import partial

import numpy as np
from greenlet import getcurrent, greenlet

WARP = 32
SHARED_LIMIT = 48 << 10

TWINS = {}


class KernelFault(AssertionError):
    """What would be undefined behaviour on a GPU."""


def twin(function):
    TWINS[function.__name__] = function
    return function


def _scalar(value):
    """Python's own numbers are quicker than NumPy's. Only uint64 must keep its type, for the generator."""
    return value if isinstance(value, np.uint64) else value.item()


class Pointer:
    """Element `start` of a flat array, which is a whole allocation."""

    def __init__(self, allocation, start=0):
        self.allocation, self.start, self.dtype = allocation, start, allocation.dtype

    def _place(self, index):
        place = self.start + index
        if not 0 <= place < len(self.allocation):
            raise KernelFault(f"element {place} is outside an allocation of {len(self.allocation)}")
        return place

    def __getitem__(self, index):
        return _scalar(self.allocation[self._place(index)])

    def __setitem__(self, index, value):
        self.allocation[self._place(index)] = value


class _Shared:
    def __init__(self, block, dtype, offset):
        self.block, self.dtype, self.offset, self.itemsize = block, dtype, offset, dtype.itemsize

    def _touch(self, index, access):
        place = self.offset + int(index) * self.itemsize
        if not 0 <= place <= self.block.shared_bytes - self.itemsize:
            raise KernelFault(f"byte {place} is outside {self.block.shared_bytes} bytes of shared memory")
        me = getcurrent().number
        earlier = self.block.accesses.get(place, (me, access))
        if earlier[0] != me and (access == "write" or earlier[1] != access):
            raise KernelFault(f"race on shared byte {place}: {earlier[1]}, then {access}, with no barrier")
        self.block.accesses[place] = (
            me if earlier[0] == me else None,
            access if earlier[1] == access else "write",
        )
        if access != "write" and place not in self.block.shared:
            raise KernelFault(f"shared byte {place} is read but was never written")
        return place

    def __getitem__(self, index):
        return self.block.shared[self._touch(index, "read")]

    def __setitem__(self, index, value):
        self.block.shared[self._touch(index, "write")] = self.dtype.type(value).item()

    def add(self, index, value):
        place = self._touch(index, "atomic")
        self.block.shared[place] = self.dtype.type(self.block.shared[place] + value).item()


class _Block:
    def __init__(self, number, blocks, shared_bytes):
        self.number, self.blocks, self.shared_bytes = number, blocks, shared_bytes
        self.shared, self.accesses = {}, {}

    def run(self, body, threads, order):
        """A thread comes back with None from a barrier, or (combine, operands) from a warp primitive."""
        ready = [(greenlet(body), ()) for _ in range(threads)]
        for number, (thread, _) in enumerate(ready):
            thread.number, thread.block = number, self
        at_barrier, at_primitive = [], {}
        while ready:
            chosen = int(order.random() * len(ready))
            ready[chosen], ready[-1] = ready[-1], ready[chosen]
            thread, reply = ready.pop()
            request = thread.switch(*reply)
            if request is not None:
                lanes = at_primitive.setdefault(thread.number // WARP, {})
                lanes[thread.number % WARP] = thread, *request
                if len(lanes) == WARP:
                    del at_primitive[thread.number // WARP]
                    warp, combines, operands = zip(*(lanes[lane] for lane in range(WARP)), strict=True)
                    if len(set(combines)) > 1:
                        raise KernelFault("the lanes of a warp are at different primitives")
                    ready += zip(warp, zip(combines[0](operands)), strict=True)
            elif not thread.dead:
                at_barrier.append((thread, ()))
            if not ready:
                if at_primitive:
                    raise KernelFault("only part of a warp reached a warp primitive")
                ready, at_barrier, self.accesses = at_barrier, [], {}


def _quietly(function, arguments):
    with np.errstate(all="ignore"):
        function(*arguments)


def run(function, blocks, threads, arguments, shared_bytes=0, seed=0):
    """Run a grid on `Pointer`s and NumPy scalars. `TWINS` must be standing in for the primitives."""
    if not (0 < blocks < 2**31 and 0 < threads <= 1024 and shared_bytes <= SHARED_LIMIT):
        raise KernelFault(
            f"cannot launch {blocks} blocks of {threads} threads with {shared_bytes} shared bytes"
        )
    arguments = [value if isinstance(value, Pointer) else _scalar(value) for value in arguments]
    order = random.Random(seed)
    for number in order.sample(range(blocks), blocks):
        _Block(number, blocks, shared_bytes).run(partial(_quietly, function, arguments), threads, order)


def _with_warp(combine, *operands):
    """Wait for the warp, and take this lane's entry of `combine(every lane's operands)`."""
    return getcurrent().parent.switch((combine, operands))


@twin
def thread():
    return getcurrent().number


@twin
def block():
    return getcurrent().block.number


@twin
def blocks():
    return getcurrent().block.blocks


@twin
def barrier():
    getcurrent().parent.switch(None)


@twin
def shared(dtype, offset):
    return _Shared(getcurrent().block, np.dtype(dtype), offset)


@twin
def registers(like, count):
    return [None] * count


@twin
def array(pointer, start, shape, steps):
    if all(shape):
        pointer._place(start + np.dot(np.subtract(shape, 1), steps))
    strides = [step * pointer.dtype.itemsize for step in steps]
    return np.lib.stride_tricks.as_strided(pointer.allocation[pointer.start + start :], shape, strides)


@twin
def atomic_add(pointer, index, value):
    if isinstance(pointer, _Shared):
        pointer.add(index, value)
    else:
        pointer[index] += value


@twin
def compare_and_swap(pointer, index, old, new):
    found = pointer[index]
    if found == old:
        pointer[index] = new
    return found


@twin
def fused(a, b, c):
    return a * b + c


def _shuffled(operands):
    return [operands[source][0] for _, source in operands]


@twin
def shuffle(value, lane):
    return _with_warp(_shuffled, value, lane)


def _multiplied(operands):
    """The fragment layout of PTX's mma.m16n8k4 for float64."""
    top, bottom, b = np.array(operands, np.float64).T.reshape(3, 8, 4)
    with np.errstate(all="ignore"):
        product = (np.vstack([top, bottom])[:, None] * b).sum(axis=2)
    return np.hstack([product[:8].reshape(WARP, 2), product[8:].reshape(WARP, 2)]).tolist()


@twin
def multiply_add(sums, first, top, bottom, b):
    for slot, value in enumerate(_with_warp(_multiplied, top, bottom, b), first):
        sums[slot] += value
