"""Every random choice of one model, from its seed."""

import math
import random
from collections.abc import Sequence

import numpy as np

from .dtypes import BOOL, F16, FLOATS, Array, DType, lowest, numpy_type

Shape = Sequence[int]
HALVES = [-3, -2, -1.5, -1, -0.5, 0, 0, 0, 0.5, 1, 1, 1.5, 2, 2.5, 3]


class Dice(random.Random):
    """`palette` is what data looks like.

    plain: normal. ties: a few halves, zero among them. special: those with NaN and infinities. extreme: those with
    the ends of the type's range too, which only an op that does not accumulate can be held to.
    """

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.bulk = np.random.default_rng(seed)
        self.palette = "plain"

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def flag(self, probability: float = 0.5) -> int | None:
        """1, 0, or None for an attribute that is left out."""
        return 1 if self.chance(probability) else self.choice([0, None])

    def size(self, empty: float = 0) -> int:
        if self.chance(empty):
            return 0
        return self.choice([8, 16, 17, 33]) if self.chance(0.06) else self.choice([1, 2, 2, 3, 3, 4, 4, 5, 7])

    def shape(self, least: int = 0, most: int = 4, empty: float = 0.03) -> list[int]:
        while True:
            shape = [self.size(empty) for _ in range(self.randint(least, most))]
            if math.prod(shape) <= 1500:
                return shape

    def narrowed(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to this one."""
        return [1 if self.chance(0.3) else size for size in shape][self.randint(0, len(shape)) * self.chance() :]

    def widened(self, shape: Shape) -> list[int]:
        """A shape that broadcasts with this one, and may give a larger result."""
        grown = [self.randint(1, 3) if size == 1 else self.choice([1, size, size]) for size in shape]
        return [self.randint(1, 2)] * self.chance() + grown

    def axis(self, rank: int, negative: bool = True) -> int:
        return self.randrange(rank) - rank * (negative and self.chance(0.4))

    def axes(self, rank: int, negative: bool = True) -> list[int]:
        chosen = self.sample(range(rank), self.randint(min(rank, 1), rank))
        return [axis - rank * (negative and self.chance(0.4)) for axis in chosen]

    def integers(self, low: int, high: int, shape: Shape) -> Array:
        return np.asarray(self.bulk.integers(low, high, shape, endpoint=True))

    def data(self, shape: Shape, dtype: DType, palette: str | None = None) -> Array:
        palette = palette or self.palette
        if dtype == BOOL:
            return np.asarray(self.bulk.random(shape) < self.choice([0.3, 0.6, 0.9]))
        if dtype not in FLOATS:
            limits = np.iinfo(numpy_type(dtype))
            small = self.integers(max(limits.min, -6), 9, shape)
            ends = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 2, limits.max // 100]
            return self.sprinkled(small, ends, 0.5) if palette == "extreme" else small
        if palette == "plain":
            return np.asarray(self.bulk.normal(size=shape))
        halves = np.asarray(self.bulk.choice(HALVES, shape))
        if palette == "special":
            kinds = self.sample([math.nan, math.inf, -math.inf], self.randint(1, 3))
            return self.sprinkled(halves, kinds, self.choice([0.3, 1.5 / max(halves.size, 4)]))
        if palette == "extreme":
            sizes = [math.inf, math.nan, 1e-3, 20, 100, 1e4, -lowest(dtype) / 4] + [1e-20, 1e20] * (dtype != F16)
            return self.sprinkled(halves, [sign * size for size in sizes for sign in (1, -1)], 0.6)
        return halves

    def sprinkled(self, data: Array, values: Sequence[float], share: float) -> Array:
        return np.where(self.bulk.random(data.shape) < share, self.bulk.choice(values, data.shape), data)
