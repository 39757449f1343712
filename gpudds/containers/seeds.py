"""From a user's seed to the generator's key."""

import hashlib
import os
from typing import TypeAlias

import numpy as np

from gpudds.runtime.arguments import checked_integer
from gpudds.runtime.selection import current_backend
from gpudds_kernels.operations import Key

Seed: TypeAlias = "int | np.random.Generator | None"


def resolve_seed(seed: Seed) -> int:
    """The integer that repeats this call's draws. A Generator gives one, and None asks the system for one."""
    if seed is None:
        return current_backend().agree(int.from_bytes(os.urandom(8)) >> 1)
    if isinstance(seed, int | np.integer):
        return checked_integer("seed", seed, 0)
    if isinstance(seed, np.random.Generator):
        return current_backend().agree(int(seed.integers(1 << 63)))
    raise TypeError(f"seed must be an integer, a numpy.random.Generator or None, not {seed!r}")


def key_of(seed: int) -> Key:
    """Hashing gives unrelated keys to neighbouring seeds, and takes seeds of any size."""
    digest = hashlib.blake2b(b"%d" % seed, digest_size=8).digest()
    return int.from_bytes(digest[:4], "little"), int.from_bytes(digest[4:], "little")
