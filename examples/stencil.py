"""An iterated stencil: heat spreads along a rod with insulated ends."""

import numpy as np

import gpudds as gd


@gd.bsp.kernel
def diffuse(t, x, out, steps):
    u = x[t.rank]
    for _ in range(steps):
        t.barrier()
        left = t.get(max(t.rank - 1, 0), u)
        right = t.get(min(t.rank + 1, t.size - 1), u)
        u = 0.25 * left + 0.5 * u + 0.25 * right
    out[t.rank] = u


def smooth(x, steps):
    out = np.empty_like(x)
    diffuse.spawn(len(x))(x, out, steps)
    return out


if __name__ == "__main__":
    print(smooth(np.array([0.0, 0.0, 16.0, 0.0, 0.0]), 2))
    diffuse.explain()
