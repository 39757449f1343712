"""Run the CPU's generated supersteps as plain Python, so that a test can afford hundreds of them."""

from gpudds.bsp.kernels import execution, interior
from gpudds_kernels.cpu import supersteps
from gpudds_kernels.supersteps import defined


def _pointer(array, dtype):
    return array if isinstance(array, int) else _Pointer(array, dtype)


class _Pointer:
    """Refuses an offset outside its contiguous array, where compiled code would corrupt memory."""

    def __init__(self, array, dtype):
        self.items = array.reshape(-1).view(dtype)

    def __getitem__(self, index):
        assert index >= 0
        return self.items[index]

    def __setitem__(self, index, value):
        assert index >= 0
        self.items[index] = value


def _fail(fault, *fields):
    fault.items[:] = fields


def _swap(words, index, old, new):
    words[index] = new if (found := words[index]) == old else found
    return found


def _store_if(flag, target, index, value):
    if flag:
        target[index] = value


def _pack(target, slot, items, item, flags, flag, wanted):
    for k in range(supersteps.GROUP):
        if bool(flags[flag + k]) == wanted:
            target[slot] = items[item + k]
            slot += 1
    return slot


def _compiled(source):
    twins = {"pointer": _pointer, "fail": _fail, "swap": _swap, "store_if": _store_if}
    twins |= {"stage": lambda like: {}, "pack": _pack}
    return supersteps.Superstep(defined(supersteps._lines(source), supersteps.NAMES | twins), source)


def with_small_interiors(patch):
    """A few dozen threads take the paths that are meant for many."""
    patch.setattr(execution, "LEAST_FOR_INTERIOR", 8)
    patch.setattr(execution, "MARGIN", 4)
    patch.setattr(interior, "MARGIN", 4)
    patch.setattr(supersteps, "STAGE", supersteps.GROUP)


def run_uncompiled(patch):
    with_small_interiors(patch)
    patch.setattr(supersteps, "GROUP", 2)
    patch.setattr(supersteps, "STAGE", 2)
    patch.setattr(supersteps, "compiled", _compiled)
    patch.setattr(supersteps, "_address", lambda argument: argument)
    patch.setattr(supersteps.Superstep, "cores_for", lambda step, size: 1)
