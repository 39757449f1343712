"""Operations that all peers call together. Reductions fold in rank order, so their bits never vary.

A large array is lent, not captured: the others read it where it lies, and a closing barrier holds its owner
back until they have.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

from gpudds.bsp.link import Link
from gpudds.bsp.nccl import DeviceRoute, Layout
from gpudds.bsp.operators import Op, Operator, checked_op
from gpudds.bsp.packing import is_plain_array, opened, own_copy, writable
from gpudds_kernels.arrays import Array, device_of, is_array, is_cuda, namespace, to_device

LEAST_LENT_BYTES = 1 << 19
"""Copying a smaller array costs less than the extra barrier."""

_CAPTURED, _LENT, _ROUTED = range(3)


class _Scattered(NamedTuple):
    """Announces a broadcast in pieces."""

    shape: tuple[int, ...]


def _is_large(value: Any) -> bool:
    return (is_plain_array(value) or is_cuda(value)) and value.nbytes >= LEAST_LENT_BYTES


def _describe(name: str, op: Callable[[Any, Any], Any], value: Any) -> str:
    if not isinstance(op, Operator):
        return f"{name} with a function"
    if is_array(value) and value.ndim:
        return f"{name}({op.name}) of {value.dtype.name} {value.shape}"
    return f"{name}({op.name})"


class Collectives:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._route = DeviceRoute(link)

    def _borrow(
        self, call: str, values: Sequence[Any], lend: bool = False
    ) -> tuple[list[Any], list[int], bool]:
        """What each peer has for this one, the ranks whose arrays are on loan, and whether any peer lent."""
        link = self._link
        items, routed = [], {}
        for rank, value in enumerate(values):
            if not (lend or _is_large(value)):
                items.append((_CAPTURED, link.capture(rank, value, "a collective's value")))
                continue
            link.charge(rank, value.nbytes)
            if is_cuda(value) and not link.channel.shares_memory and rank != link.rank:
                routed[rank] = value
                items.append((_ROUTED, Layout(value.shape, value.dtype)))
            else:
                items.append((_LENT, value))
        furthest = max(items, key=lambda item: item[0])[0]
        incoming = link.exchange(call, [(furthest, *item) for item in items])
        furthest = max([theirs for theirs, _, _ in incoming])
        received = [opened(value) for _, _, value in incoming]
        if furthest == _CAPTURED:
            return received, [], False
        if furthest == _ROUTED:
            expected = {rank: value for rank, (_, how, value) in enumerate(incoming) if how == _ROUTED}
            for rank, array in self._route.move(routed, expected).items():
                received[rank] = array
        return received, [rank for rank, (_, how, _) in enumerate(incoming) if how == _LENT], True

    def _trade(self, call: str, values: Sequence[Any]) -> list[Any]:
        """An all-to-all, whose results are this peer's own."""
        link = self._link
        received, lenders, lent = self._borrow(call, values)
        for rank in lenders:
            shared = link.channel.shares_memory or rank == link.rank
            received[rank] = own_copy(received[rank]) if shared else writable(received[rank])
        if lent:
            link.share(call)
        return received

    def _spans(self, length: int) -> list[slice]:
        size = self._link.size
        return [slice(*ends) for ends in pairwise(length * rank // size for rank in range(size + 1))]

    def _pieces(self, array: Array) -> list[Array]:
        flat = array.reshape(-1)
        return [flat[span] for span in self._spans(array.size)]

    def _borrow_pieces(self, call: str, pieces: Sequence[Array]) -> list[Array]:
        home = device_of(pieces[0])
        return [to_device(piece, home) for piece in self._borrow(call, pieces, lend=True)[0]]

    def _assemble(self, call: str, pieces: Sequence[Array], shape: tuple[int, ...]) -> Array:
        """Send each peer its piece, and join those that arrive."""
        whole = namespace(pieces[0]).concatenate(self._borrow_pieces(call, pieces))
        self._link.share(call)
        return whole.reshape(shape)

    def alltoall(self, values: Sequence[Any]) -> list[Any]:
        if isinstance(values, dict) or len(values) != self._link.size:
            raise ValueError(
                f"alltoall takes a sequence of one value for each of the {self._link.size} peers"
            )
        return self._trade("alltoall", values)

    def allgather(self, value: Any) -> list[Any]:
        return self._trade("allgather", [value] * self._link.size)

    def broadcast(self, value: Any, root: int) -> Any:
        link = self._link
        call = f"broadcast from peer {root}"
        if link.rank != root:
            value = None
        # Sent whole over a network, a large array would cross the root's link once for each peer.
        scatter = link.size > 2 and not link.channel.shares_memory and _is_large(value)
        first = self._trade(call, [_Scattered(value.shape) if scatter else value] * link.size)[root]
        if type(first) is not _Scattered:
            return first
        piece = self._borrow(call, self._pieces(value) if scatter else [None] * link.size, scatter)[0][root]
        return self._assemble(call, [piece] * link.size, first.shape)

    def _start_fold(self, name: str, value: Any, op: Op) -> tuple[str, Any, Any]:
        combine = checked_op("op", op)
        if isinstance(combine, Operator):
            value = combine.prepared(value)
        return _describe(name, combine, value), combine, value

    def allreduce(self, value: Any, op: Op) -> Any:
        call, combine, value = self._start_fold("allreduce", value, op)
        size = self._link.size
        if size == 1 or not (isinstance(combine, Operator) and _is_large(value)):
            return reduce(combine, self._trade(call, [value] * size))
        if size == 2:  # Pieces would move no fewer bytes, and need joining.
            total = combine.ufunc(*self._borrow_pieces(call, [value, value]))
            self._link.share(call)
            return total
        # Each peer folds one piece of every array, so it moves and adds two arrays' worth, not `size`.
        first, second, *rest = self._borrow_pieces(call, self._pieces(value))
        total = combine.ufunc(first, second)
        for piece in rest:
            combine.ufunc(total, piece, out=total)
        return self._assemble(call, [total] * size, value.shape)

    def scan(self, value: Any, op: Op, inclusive: bool) -> Any:
        call, combine, value = self._start_fold("inclusive scan" if inclusive else "scan", value, op)
        rank, size = self._link.rank, self._link.size
        named = isinstance(combine, Operator)
        if named and _is_large(value):
            pieces = self._borrow_pieces(call, self._pieces(value))
            totals = pieces[:1]
            for piece in pieces[1 : size - 1 + inclusive]:
                totals.append(combine.ufunc(totals[-1], piece))
            totals = totals if inclusive else [combine.identity(pieces[0]), *totals[: size - 1]]
            return self._assemble(call, totals, value.shape)
        values = self._trade(call, [value if to + inclusive > rank else None for to in range(size)])
        if earlier := values[: rank + inclusive]:
            return reduce(combine, earlier)
        return combine.identity(value) if named else None
