"""Merged intensities against those of a simulation, whatever setting of the lattice a program chose."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .harness import Failure

Numbers = NDArray[np.float64]
Indices = NDArray[np.int64]

MAX_STRAIN = 0.15  # Of an axis. A wrong wavelength or distance in a header scales the cell.
SHELLS = 10


@dataclass(frozen=True)
class Mtz:
    metric: Numbers
    rotations: Indices  # Of the Laue group, for rows of indices.
    hkl: Indices
    values: Numbers

    @staticmethod
    def read(path: Path, label: str) -> "Mtz":
        content = path.read_bytes()
        end = 4 * (int.from_bytes(content[4:8], "little") - 1)
        cards = [content[at : at + 80].decode("latin-1") for at in range(end, len(content), 80)]
        labels = [card.split()[1] for card in cards if card.startswith("COLUMN ")]
        rows = np.frombuffer(content[80:end], "<f4").reshape(-1, len(labels)).astype(float)
        rows = rows[np.isfinite(rows[:, labels.index(label)])]
        cell = next(np.array(card.split()[1:7], float) for card in cards if card.startswith("CELL "))
        alpha, beta, gamma = np.cos(np.radians(cell[3:]))
        metric = np.outer(cell[:3], cell[:3]) * [[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]]
        rotations = np.array([rotation_of(card[5:]) for card in cards if card.startswith("SYMM ")])
        laue = np.unique(np.concatenate([rotations, -rotations]), axis=0)
        return Mtz(metric, laue, rows[:, :3].astype(np.int64), rows[:, labels.index(label)])

    def keys(self, hkl: Indices) -> Indices:
        """One number for all equivalents of a reflection."""
        keys: Indices = (hkl @ self.rotations @ np.array([1 << 40, 1 << 20, 1])).max(axis=0)
        return keys


def rotation_of(triplet: str) -> list[list[int]]:
    terms = [{axis: sign for sign, axis in re.findall(r"(-?)([XYZ])", part)} for part in triplet.upper().split(",")]
    return [[int(f"{part[axis]}1") if axis in part else 0 for axis in "XYZ"] for part in terms]


def changes_of_basis(truth: Mtz, merged: Mtz) -> list[Indices]:
    """Each has the axes of the merged file as rows, in terms of the true ones."""
    vectors = np.array(list(itertools.product(range(-2, 3), repeat=3)))
    lengths, wanted = np.sqrt(((vectors @ truth.metric) * vectors).sum(axis=1)), np.sqrt(np.diag(merged.metric))
    changes = []
    for rows in itertools.product(*(vectors[abs(lengths / own - 1) < MAX_STRAIN] for own in wanted)):
        change = np.array(rows)
        strain = abs(change @ truth.metric @ change.T - merged.metric) / np.outer(wanted, wanted)
        if round(np.linalg.det(change)) == 1 and (strain - np.diag(np.diag(strain))).max() < MAX_STRAIN:
            changes.append(change)
    return changes


def r_factors(truth: Numbers, value: Numbers, inverse_d2: Numbers) -> tuple[float, float]:
    """Of all reflections and of the outer shell, once a scale and a B factor are removed."""
    shells = np.array_split(np.argsort(inverse_d2), SHELLS)
    ratios = np.array([value[shell].sum() / truth[shell].sum() for shell in shells])
    if ratios.min() <= 0:
        return np.inf, np.inf
    centres = [np.average(inverse_d2[shell], weights=truth[shell]) for shell in shells]
    miss = abs(value / np.exp(np.polyval(np.polyfit(centres, np.log(ratios), 1), inverse_d2)) - truth)
    return miss.sum() / truth.sum(), miss[shells[-1]].sum() / truth[shells[-1]].sum()


@dataclass(frozen=True)
class Agreement:
    r: float
    outer_r: float
    completeness: float  # Of the true reflections.
    has_laue_group: bool


def compare(truth_file: Path, merged_file: Path, label: str = "IMEAN") -> Agreement:
    """In the setting that agrees best. Raises Failure if the lattice is another."""
    truth, merged = Mtz.read(truth_file, "FC"), Mtz.read(merged_file, label)
    inverse_d2 = ((truth.hkl @ np.linalg.inv(truth.metric)) * truth.hkl).sum(axis=1)
    measured = merged.keys(merged.hkl)
    found = []
    for change in changes_of_basis(truth, merged):
        keys = merged.keys(truth.hkl @ change.T)
        is_there = np.isin(keys, measured)
        if is_there.sum() < SHELLS**2:
            continue
        order = np.argsort(measured)
        values = merged.values[order[np.searchsorted(measured, keys[is_there], sorter=order)]]
        r, outer_r = r_factors(truth.values[is_there] ** 2, values, inverse_d2[is_there])
        found.append(Agreement(r, outer_r, is_there.mean(), len(merged.rotations) == len(truth.rotations)))
    if not found:
        raise Failure(f"{merged_file.name} has another lattice than the truth")
    return min(found, key=lambda each: each.r)
