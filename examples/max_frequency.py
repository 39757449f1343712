"""Trending words: the top k by max-frequency, and the task graph of the program that finds them."""

import numpy as np

import gpudds as gd

COMMON = {"w1", "w2", "w3"}


def texts(count, words=20_000):
    """Made-up text, in which one word bursts at the end."""
    rng = np.random.default_rng(0)
    for number in range(count):
        burst = ["Eclipse"] * (words // 50) * (number == count - 1)
        yield " ".join([*(f"W{rank}" for rank in rng.zipf(1.2, words)), *burst])


def tokenise(text):
    return text.lower().split()


def drop_common(words):
    return [word for word in words if word not in COMMON]


def describe(word, frequency):
    return f"{word} {frequency:.1%}"


def report(top):
    return ", ".join(describe(*pair) for pair in top)


class TrendingWords:
    def __init__(self, k=5, min_window=1000):
        self.sketch = gd.stream.MaxFrequency(k, min_window)

    def step(self, text):
        self.sketch.update(drop_common(tokenise(text)))
        return report(self.sketch.top())


if __name__ == "__main__":
    program = TrendingWords()
    print(gd.stream.task_graph(program.step, texts(20), stages=3))
    print(report(program.sketch.top()))
