"""Kernels that carry one saved local to its thread's new rank."""

from functools import cache

from gpudds_kernels.supersteps import Fold, Pack, Source

_BODIES = {
    "sort_by": ("new[rank] = old[by[rank]]",),
    "kill": ("store_if(by[rank] == 0, new, rank - prefix, old[rank])",),
    # Arithmetic picks the side, since a branch on the flag would be mispredicted.
    "split": ("new[rank - prefix + int64(by[rank] != 0) * (size - total + 2 * prefix - rank)] = old[rank]",),
    "fork": ("for child in range(int64(by[rank])):", "    new[prefix + child] = old[rank]"),
    "children": ("for child in range(int64(by[rank])):", "    new[prefix + child] = child"),
}

_FALSE_SIDE = Pack("new", "rank - prefix", "by", False)
_PACKS = {"kill": (_FALSE_SIDE,), "split": (_FALSE_SIDE, Pack("new", "size - total + prefix", "by", True))}


@cache
def moving(kind: str, by: str, item: str, sums: str, large: bool) -> Source:
    """`by` holds the flags, the counts or the order; `total` is the sum of the first two."""
    parameters = ("by", f"{by}*"), ("old", f"{item}*"), ("new", f"{item}*")
    if kind == "sort_by":
        return Source(parameters, _BODIES[kind])
    amount = f"{sums}(by[rank] != 0)" if kind in ("kill", "split") else f"{sums}(by[rank])"
    body = ("prefix = int64(prefix)",) * (sums != "int64") + _BODIES[kind]
    packs = _PACKS.get(kind, ()) if large else ()
    staging = tuple(f"stage{k}[rank - start] = old[rank]" for k in range(len(packs)))
    counted = ("sums", f"{sums}*"), ("total", "int64")
    return Source((*parameters, *counted), body, staging, Fold("sum", sums, amount), packs=packs)
