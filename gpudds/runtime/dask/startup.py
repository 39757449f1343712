"""Start a cluster or join one, and seat its workers."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from distributed import Client

from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.dask.link import Link
from gpudds.runtime.dask.local import LocalWorkers
from gpudds.runtime.dask.roster import Roster
from gpudds.runtime.dask.wire import Disrupted
from gpudds.runtime.devices import device_choice, usable_gpus, worker_count
from gpudds.runtime.errors import BackendError, WorkerLostError
from gpudds_kernels.arrays import CPU

REACH_SECONDS = 5.0


@contextmanager
def _undone_on_error() -> Iterator[ExitStack]:
    with ExitStack() as undo:
        try:
            yield undo
        except Disrupted as error:
            raise WorkerLostError(f"the Dask backend could not start: {error}") from None
        undo.pop_all()


def start_local(
    workers: int | None, device: str | None, security: Any, timeout: float, dashboard: bool, default: bool
) -> Roster:
    gpus = usable_gpus(device, trial=False)  # A trial would leave the driver a context on every card.
    count = worker_count(workers, gpus)
    with _undone_on_error() as undo:
        local = LocalWorkers(security, dashboard)
        undo.callback(local.close)
        client = Client(local.cluster, set_as_default=default, direct_to_workers=True)
        link = Link(client, timeout, owned=True, local=local)
        undo.pop_all()
        undo.callback(link.close)
        roster = Roster(link, device_choice(device) if gpus else CPU)
        link.wait(partial(local.provide, count))
        roster.fill(roster.available(count))
    return roster


def _connect(address: Any, security: Any, timeout: float, default: bool) -> Client:
    if not isinstance(address, str):
        raise TypeError(f"address must be a string such as 'tcp://host:8786', not {address!r}")
    try:
        return Client(address, security=security, timeout=timeout, set_as_default=default)
    except OSError as error:
        raise BackendError(f"cannot connect to a Dask scheduler at {address}: {error}") from error


async def _reachable(link: Link, addresses: list[str]) -> bool:
    """Behind a gateway or a firewall, a client can reach only the scheduler."""
    pings = [asyncio.wait_for(link.request(address, "ping"), REACH_SECONDS) for address in addresses]
    return not any(
        isinstance(reply, Exception) for reply in await asyncio.gather(*pings, return_exceptions=True)
    )


def join(
    workers: int | None,
    device: str | None,
    address: Any,
    client: Any,
    security: Any,
    timeout: float,
    default: bool,
) -> Roster:
    least, choice = 1 if workers is None else checked_integer("workers", workers, 1), device_choice(device)
    owned = client is None
    if not owned and (not isinstance(client, Client) or client.asynchronous):
        raise TypeError(f"client must be a distributed.Client that is not asynchronous, not {client!r}")
    if not owned and client.status != "running":
        raise BackendError(f"the Dask client is {client.status}")
    with _undone_on_error() as undo:
        if owned:
            client = _connect(address, security, timeout, default)
        link = Link(client, timeout, owned=owned)
        undo.callback(link.close)
        roster = Roster(link, choice)
        found = roster.available(least)[:workers]
        if len(found) < least:
            raise BackendError(f"after {timeout:g} s the Dask cluster has {len(found)} of {least} workers")
        link.direct = link.direct and link.wait(partial(_reachable, link, found))
        roster.fill(found)
    return roster
