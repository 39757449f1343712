"""Run-length coding: `kill` leaves a thread for each run, and `fork` makes one for each element again."""

import numpy as np

import gpudds as gd


@gd.bsp.kernel
def find_runs(t, x, values, lengths):
    start = t.rank
    t.kill(start > 0 and x[start] == x[start - 1])
    end = t.get(t.rank + 1, start) if t.rank + 1 < t.size else len(x)
    values[t.rank] = x[start]
    lengths[t.rank] = end - start
    return t.size


@gd.bsp.kernel
def expand_runs(t, values, lengths, out):
    value = values[t.rank]
    t.fork(lengths[t.rank])
    out[t.rank] = value


def encode(x):
    values, lengths = np.empty_like(x), np.empty_like(x, np.int64)
    runs = find_runs.spawn(len(x))(x, values, lengths)
    return values[:runs], lengths[:runs]


def decode(values, lengths):
    out = np.empty_like(values, shape=int(lengths.sum()))
    expand_runs.spawn(len(values))(values, lengths, out)
    return out


if __name__ == "__main__":
    coded = encode(np.array([7, 7, 7, 2, 9, 9]))
    print(*coded, decode(*coded))
