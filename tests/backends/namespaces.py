"""Three hosts on a private network, made of Linux network namespaces.

The bridge has a namespace of its own, so the machine's network is untouched and the hosts reach nothing else.
"""

import json
import os
import signal
import subprocess
import uuid
from contextlib import ExitStack, suppress
from typing import NamedTuple

import pytest

LINK = "lan0"
"""Each host's interface."""


def _ip(*arguments):
    return subprocess.run(["ip", *arguments], capture_output=True, text=True, check=True, timeout=60).stdout


class Host(NamedTuple):
    namespace: str
    address: str

    def command(self, *arguments):
        """The command line that runs `arguments` on this host."""
        return ["ip", "netns", "exec", self.namespace, *map(str, arguments)]

    def _bytes(self, direction):
        (link,) = json.loads(_ip("-netns", self.namespace, "-json", "-statistics", "link", "show", LINK))
        return link["stats64"][direction]["bytes"]

    def sent(self):
        """The bytes that have left over the link so far."""
        return self._bytes("tx")

    def received(self):
        return self._bytes("rx")


def _remove(namespace):
    # Only the test's own processes are inside, and one that stayed would keep the namespace alive.
    for process in _ip("netns", "pids", namespace).split():
        with suppress(ProcessLookupError):
            os.kill(int(process), signal.SIGKILL)
    _ip("netns", "delete", namespace)


def _build(cleanup, count):
    prefix = f"gpudds-{uuid.uuid4().hex[:12]}"
    switch = f"{prefix}-switch"
    made = [Host(f"{prefix}-{number}", f"10.77.0.{number + 1}") for number in range(count)]
    for namespace in [switch, *(host.namespace for host in made)]:
        _ip("netns", "add", namespace)
        cleanup.callback(_remove, namespace)
    _ip("-netns", switch, "link", "add", "bridge0", "up", "type", "bridge")
    for number, (namespace, address) in enumerate(made):
        port = f"port{number}"
        _ip("-netns", switch, "link", "add", port, "type", "veth", "peer", "name", LINK, "netns", namespace)
        _ip("-netns", switch, "link", "set", port, "master", "bridge0", "up")
        _ip("-netns", namespace, "address", "add", f"{address}/24", "dev", LINK)
        _ip("-netns", namespace, "link", "set", LINK, "up")
        _ip("-netns", namespace, "link", "set", "lo", "up")
    return made


@pytest.fixture
def hosts():
    """Three `Host`s. Afterwards they are removed, with any process still running on them."""
    with ExitStack() as cleanup:
        try:
            made = _build(cleanup, 3)
        except FileNotFoundError:
            pytest.skip("network namespaces need the `ip` command, from iproute2")
        except subprocess.CalledProcessError as error:
            pytest.skip(f"network namespaces cannot be made: {' '.join(error.cmd)}: {error.stderr.strip()}")
        yield made
