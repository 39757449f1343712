"""The backend on dask.distributed.

Shards are Dask futures. Tasks skip the scheduler: they go to a handler on each worker, over Dask's own
connections. That saves most of a task's 15 ms, and lets all the peers of a job start at once.
"""

from typing import Any

from gpudds.runtime.arguments import checked_flag, checked_number
from gpudds.runtime.backend import Backend
from gpudds.runtime.errors import require


def start(
    workers: int | None = None,
    device: str | None = None,
    *,
    address: str | None = None,
    client: Any = None,
    security: Any = None,
    timeout: float = 60.0,
    dashboard: bool = False,
    set_as_default: bool = False,
) -> Backend:
    """Start a cluster on this machine, or join the one at `address` or behind `client`.

    `timeout` is how many seconds a worker may stay silent. `security` and `set_as_default` are the
    arguments of `distributed.Client`.
    """
    require("distributed", "dask")
    from gpudds.runtime.dask.backend import DaskBackend
    from gpudds.runtime.dask.startup import join, start_local

    timeout = checked_number("timeout", timeout, 1)
    dashboard, default = checked_flag("dashboard", dashboard), checked_flag("set_as_default", set_as_default)
    if address is None and client is None:
        return DaskBackend(start_local(workers, device, security, timeout, dashboard, default))
    if dashboard:
        raise ValueError("dashboard applies to a cluster that gpudds starts, not to one that it joins")
    if client is not None and (address is not None or security is not None or default):
        raise ValueError("a client already has its address, security and set_as_default; pass it alone")
    return DaskBackend(join(workers, device, address, client, security, timeout, default))
