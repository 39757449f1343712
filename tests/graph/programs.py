"""A vertex program that uses every feature at random, and the same one run a vertex at a time."""

import numpy as np

STEPS = 5
FOLDS = {"sum": sum, "min": min, "max": max, None: sum}


def choices(n, seed):
    """By superstep and vertex: whether it sends along its edges, whom it writes to, and whether it halts."""
    rng = np.random.default_rng(seed)
    shares = rng.choice([0.0, 0.4, 1.0], (2, STEPS, 1))
    return (
        rng.random((STEPS, n)) < shares[0],
        rng.integers(-n, n, (STEPS, n)),
        rng.random((STEPS, n)) < shares[1] / 2,
    )


def whole_arrays(combiner, weighing, seed):
    def program(v):
        xp, step = v.xp, v.superstep
        if combiner is None:
            mail = xp.zeros(len(v))
            for place, message in zip(*(each.tolist() for each in v.inbox), strict=True):
                mail[place] += message
        else:
            mail = xp.where(v.received, v.messages, 0)
        values = (v.values + mail + v.aggregated["total"]) % 101
        if step < STEPS:
            sends, writes, halts = (xp.asarray(each[step])[v.ids] for each in choices(v.order, seed))
            v.send(values, sends, **({weighing: v.weights} if weighing else {}))
            writers = v.active & (writes >= 0)
            v.send_to(writes[writers], v.ids[writers])
            v.aggregate("total", values[v.active])
        v.vote_to_halt(step >= STEPS or halts)
        return values

    return program


def vertex_by_vertex(matrix, combiner, weighing, seed):
    """The final values, and the number of supersteps."""
    n, step, total = matrix.shape[0], 0, 0
    values, awake, mail = np.arange(float(n)), set(range(n)), {}
    sends, writes, halts = choices(n, seed)
    while awake or mail:
        active, sent, next_total = awake | set(mail), {}, 0
        for vertex in active:
            value = values[vertex] + (FOLDS[combiner](mail[vertex]) if vertex in mail else 0) + total
            value = values[vertex] = value % 101
            if step < STEPS:
                for edge in range(*matrix.indptr[vertex : vertex + 2]) if sends[step, vertex] else ():
                    weight = matrix.data[edge]
                    message = {None: value, "times": value * weight, "plus": value + weight}[weighing]
                    sent.setdefault(matrix.indices[edge], []).append(message)
                if writes[step, vertex] >= 0:
                    sent.setdefault(writes[step, vertex], []).append(vertex)
                next_total += value
        awake = {vertex for vertex in active if step < STEPS and not halts[step, vertex]}
        mail, total, step = sent, next_total, step + 1
    return values, step
