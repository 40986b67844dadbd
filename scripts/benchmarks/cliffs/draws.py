"""What the kinds of input have in common."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from numpy.typing import NDArray

from ..harness import Statistics

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Trial:
    """One run of a program, in its draw's folder.

    `work` gets the run's statistics, and raises Failure if they show a wrong result. It gives the units of work, and
    the arithmetic in each. That is a plain count from the sizes of input and output, on any scale that the family
    shares, and must not know which path the program takes.
    """

    family: str
    unit: str
    description: str
    command: list[str]
    work: Callable[[Statistics], tuple[float, float]]


@dataclass(frozen=True)
class Workers:
    size: float  # A factor on the work of a draw, so that start-up does not hide it.
    speed: float  # Roughly, of their arithmetic over one core's. Files are written no faster.


class Draw(Random):
    """The choices for one input."""

    def __init__(self, kind: str, number: int, workers: Workers, folder: Path) -> None:
        super().__init__(f"{kind} {number}")
        self.number, self.size, self.speed, self.folder = number, workers.size, workers.speed, folder
        self.arrays = np.random.default_rng(self.getrandbits(32))

    def decades(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.random())

    def chance(self, share: float) -> bool:
        return self.random() < share

    def spread(self, low: float, high: float) -> float:
        """As `decades`, but the first few draws already cover the range evenly, with both of its ends."""
        share = {1: 1.0, 2: 0.0}.get(self.number, self.number * (math.sqrt(5) - 1) / 2 % 1)
        return float(low * (high / low) ** share)


Kind = Callable[[Draw], Iterable[Trial]]


@dataclass(frozen=True)
class Crystal:
    group: str
    point_group: str
    operations: int  # With those of the centring.
    centring: int
    cell: tuple[float, ...]

    @property
    def volume(self) -> float:
        return float(np.linalg.det(axes_of(self.cell)))

    def __str__(self) -> str:
        return f"{self.group.replace(' ', '')} {'/'.join(f'{edge:.0f}' for edge in self.cell[:3])} Å"


def axes_of(cell: Sequence[float]) -> Floats:
    """The edges as rows, with a along x and b in the xy plane."""
    alpha, beta, gamma = np.cos(np.radians(cell[3:]))
    cosines = np.array([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]])
    return np.asarray(np.linalg.cholesky(cosines) * np.array(cell[:3])[:, None], float)


def draw_crystal(draw: Draw, shortest: float = 10) -> Crystal:
    """Its longest edge is up to 600 Å. Each group has its lattice's full symmetry, so indexing has no ambiguity."""
    edge = round(draw.spread(shortest, 600), 1)
    middle, short = (
        round(max(edge * draw.uniform(*shares), 0.7 * shortest), 1) for shares in ((0.75, 0.9), (0.3, 0.65))
    )
    a, c = draw.choice([(edge, short), (short, edge)])
    angles = (round(draw.uniform(96, 106), 1) for _ in range(3))
    return draw.choice(
        [
            Crystal("P 1", "1", 1, 1, (short, middle, edge, *angles)),
            Crystal("C 1 2 1", "121", 4, 2, (edge, short, middle, 90, round(draw.uniform(98, 120), 1), 90)),
            Crystal("P 21 21 21", "222", 4, 1, (short, middle, edge, 90, 90, 90)),
            Crystal("P 43 21 2", "422", 8, 1, (a, a, c, 90, 90, 90)),
            Crystal("P 61 2 2", "622", 12, 1, (a, a, c, 90, 90, 120)),
            Crystal("I 4 3 2", "432", 48, 2, (edge, edge, edge, 90, 90, 90)),
        ]
    )


def reflections_to(crystal: Crystal, d_min: float) -> tuple[NDArray[np.int64], Floats]:
    """The indices in that sphere that the centring allows, and their scattering vectors."""
    limits = [int(edge / d_min) for edge in crystal.cell[:3]]
    hkl = np.mgrid[tuple(slice(-limit, limit + 1) for limit in limits)].reshape(3, -1).T
    hkl = hkl[hkl @ {"C": (1, 1, 0), "I": (1, 1, 1)}.get(crystal.group[0], (0, 0, 0)) % 2 == 0]
    vectors = hkl @ np.linalg.inv(axes_of(crystal.cell)).T
    squares = np.einsum("ij,ij->i", vectors, vectors)
    inside = (squares > 0) & (squares < d_min**-2)
    return hkl[inside], vectors[inside]


def words(*parts: str | bool | None) -> str:
    """Joins those that are text, so that `condition and "text"` can stand among them."""
    return ", ".join(part for part in parts if isinstance(part, str) and part)
