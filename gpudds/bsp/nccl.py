"""Move a collective's device arrays between processes: by NCCL where every peer can, else through the host.

NCCL only carries bytes here. Its own reductions add in an order that depends on the topology.
"""

import os
import platform
import time
import warnings
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gpudds.bsp.link import Link
from gpudds.bsp.packing import writable
from gpudds.runtime.worker import check_cancelled, make_resident
from gpudds_kernels.arrays import CPU, Array, to_host

LEAST_VERSION = 2700
"""NCCL 2.7 brought send and recv."""

_NOT_READY = 600
"""`cudaErrorNotReady`, which CuPy does not name."""


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class _Offer(NamedTuple):
    """What a peer that can use NCCL tells the others."""

    host: str
    bus: str
    connected_as: Any


_connections: dict[tuple[int, str], tuple[Any, Any]] = {}
"""The unique id and communicator that each rank and device last used: connecting is slow."""


class DeviceRoute:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._key = link.rank, link.device
        self._decided = False
        self._communicator: Any = None

    def _offer(self) -> _Offer | None:
        if self._link.device == CPU or os.environ.get("GPUDDS_NCCL") == "0":
            return None
        with warnings.catch_warnings(action="ignore"):  # CuPy warns that NCCL is not installed.
            nccl = import_module("cupy.cuda.nccl")
        if not nccl.available or nccl.get_version() < LEAST_VERSION:
            return None
        bus = import_module("cupy").cuda.Device().pci_bus_id
        return _Offer(platform.node(), bus, _connections.get(self._key, (None, None))[0])

    def _all_can_join(self, offers: list[Any]) -> bool:
        if None in offers or len({offer[:2] for offer in offers}) < len(offers):  # NCCL refuses a shared GPU.
            return False
        # Between hosts NCCL sends in the clear.
        return len({offer.host for offer in offers}) == 1 or not self._link.channel.encrypted

    def _connect(self) -> Any:
        link = self._link
        offers = link.share("NCCL's set-up", self._offer())
        if not self._all_can_join(offers):
            return None
        known = {offer.connected_as for offer in offers}
        if len(known) > 1 or None in known or _connections[self._key][1].size() != link.size:
            self._disconnect()
            nccl = import_module("cupy.cuda.nccl")
            unique_id = link.share("NCCL's set-up", nccl.get_unique_id() if link.rank == 0 else None)[0]
            _connections[self._key] = unique_id, nccl.NcclCommunicator(link.size, unique_id, link.rank)
        return _connections[self._key][1]

    def _disconnect(self) -> None:
        if (connection := _connections.pop(self._key, None)) is not None:
            connection[1].abort()

    def move(self, outgoing: dict[int, Array], expected: dict[int, Layout]) -> dict[int, Array]:
        """Send and receive arrays by rank. Every peer calls this together, with or without any."""
        if not self._decided:
            self._communicator, self._decided = self._connect(), True
        if self._communicator is None:
            return self._through_host(outgoing, expected)
        start = time.perf_counter()
        try:
            return self._through_nccl(outgoing, expected)
        except BaseException:
            # Only an abort ends a transfer whose other side has gone.
            self._communicator = None
            self._disconnect()
            raise
        finally:
            self._link.waited(time.perf_counter() - start)

    def _through_host(self, outgoing: dict[int, Array], expected: dict[int, Layout]) -> dict[int, Array]:
        distinct = {id(array): array for array in outgoing.values()}
        hosted = {key: to_host(array) for key, array in distinct.items()}
        payloads = [
            hosted[id(outgoing[rank])] if rank in outgoing else None for rank in range(self._link.size)
        ]
        incoming = self._link.exchange("a transfer of device arrays", payloads)
        arrive = writable if self._link.device == CPU else make_resident
        return {rank: arrive(incoming[rank]) for rank in expected}

    def _through_nccl(self, outgoing: dict[int, Array], expected: dict[int, Layout]) -> dict[int, Array]:
        cupy, nccl = import_module("cupy"), import_module("cupy.cuda.nccl")
        communicator, stream = self._communicator, cupy.cuda.get_current_stream()
        sending = {rank: cupy.ascontiguousarray(make_resident(array)) for rank, array in outgoing.items()}
        arriving = {rank: cupy.empty(*layout) for rank, layout in expected.items()}
        nccl.groupStart()
        try:
            for transfer, arrays in ((communicator.send, sending), (communicator.recv, arriving)):
                for rank, array in arrays.items():
                    transfer(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, rank, stream.ptr)
        finally:
            nccl.groupEnd()
        # `stream.done` stays false for ever after a fault on the GPU.
        while cupy.cuda.runtime.streamQuery(stream.ptr) == _NOT_READY:
            check_cancelled()
            communicator.check_async_error()
            time.sleep(0)
        stream.synchronize()
        return arriving
