"""A matrix product, as a peer program. Each peer keeps its rows of A, while those of B go round a ring."""

import numpy as np

import gpudds as gd


def multiply_parts(peer, a, b):
    first = peer.scan(len(b))
    product = a[:, first : first + len(b)] @ b
    for _ in range(peer.size - 1):
        peer.send((peer.rank + 1) % peer.size, (first, b))
        peer.sync()
        [(first, b)] = peer.messages
        product += a[:, first : first + len(b)] @ b
    return product


def matrix_product(a, b):
    """`a @ b`, with no peer holding more than a share of either."""
    a, b = gd.asarray(a), gd.asarray(b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")
    return np.concatenate(gd.bsp.run(multiply_parts, a, b).values)


if __name__ == "__main__":
    print(matrix_product(np.arange(6.0).reshape(2, 3), np.eye(3)))
