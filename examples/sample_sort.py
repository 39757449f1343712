"""A sample sort, as a peer program: agree on splitters, swap buckets, and sort what arrives."""

import numpy as np

import gpudds as gd

SAMPLES = 64


def sort_part(peer, part):
    xp = peer.xp
    part = xp.sort(part)
    sample = xp.sort(xp.concatenate(peer.allgather(part[:: max(len(part) // SAMPLES, 1)])))
    if not len(sample):
        return part
    splitters = sample[xp.arange(1, peer.size) * len(sample) // peer.size]
    ends = [0, *xp.searchsorted(part, splitters).tolist(), len(part)]
    for rank in range(peer.size):
        peer.send(rank, part[ends[rank] : ends[rank + 1]])
    peer.sync()
    return xp.sort(xp.concatenate(peer.messages))


def sample_sort(x):
    """`np.sort(x)`, for a vector that may be distributed."""
    return np.concatenate(gd.bsp.run(sort_part, gd.asarray(x)).values)


if __name__ == "__main__":
    print(sample_sort(np.random.default_rng(0).permutation(20)))
