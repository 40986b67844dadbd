"""ewald-grid, on task lists made as CP2K makes them. The unit is a grid point within a task's radius."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from ..harness import Failure, Statistics
from .draws import Draw, Floats, Trial, axes_of, words

TASKS = 40_000  # Of a draw of size 1.
CALLS = 4  # For each size of 1, as in the steps of one SCF cycle.
LEVELS, PROGRESSION, RELATIVE_CUTOFF = 4, 3, 25  # The last in hartree, for an exponent of 1.
LOG_ACCURACY = math.log(1e10)
FUNCTIONS = {"AB": 0, "DADB": 2, "DABpADB_X": 1, "ARDBmDARB_XY": 2, "DXDY": 4}  # With the degrees that each adds.


@dataclass(frozen=True)
class Shell:
    lmin: int
    lmax: int
    exponents: Floats

    @property
    def functions(self) -> int:
        return (self.lmax + 1) ** 2 - self.lmin**2


def monomials(degree: Any) -> Any:
    return (degree + 1) * (degree + 2) * (degree + 3) // 6


def draw_basis(draw: Draw, lmax: int, is_molopt: bool) -> list[Shell]:
    """One set for all degrees, as in MOLOPT, or else valence and polarisation sets."""
    if is_molopt:
        return [Shell(0, lmax, np.geomspace(draw.uniform(6, 12), draw.uniform(0.08, 0.2), draw.randint(5, 7)))]
    valence = Shell(0, min(lmax, 1), np.geomspace(draw.uniform(6, 12), draw.uniform(0.15, 0.3), draw.randint(4, 5)))
    return [valence, *(Shell(d, d, np.geomspace(2.0, 0.6, 4 - d)) for d in range(2, lmax + 1))]


def basis_datasets(draw: Draw, sets: list[Shell]) -> dict[str, Any]:
    counts = [shell.functions for shell in sets]
    zet = np.zeros((len(sets), max(len(shell.exponents) for shell in sets)))
    for row, shell in zip(zet, sets, strict=True):
        row[: len(shell.exponents)] = shell.exponents
    shape = (sum(counts), max(len(shell.exponents) * monomials(shell.lmax) for shell in sets))
    return {
        "lmin": [shell.lmin for shell in sets],
        "lmax": [shell.lmax for shell in sets],
        "npgf": [len(shell.exponents) for shell in sets],
        "nsgf_set": counts,
        "first_sgf": np.cumsum([0, *counts[:-1]]),
        "zet": zet,
        "sphi": draw.arrays.normal(size=shape) * (draw.arrays.random(shape) < 0.2),  # As sparse as solid harmonics.
    }


def list_tasks(positions: Floats, axes: Floats, sets: list[Shell], cutoff: float) -> dict[str, Any]:
    """Every product of two primitives, periodic images included, that rises above the accuracy."""
    primitives = [(s, p, exponent) for s, shell in enumerate(sets) for p, exponent in enumerate(shell.exponents)]
    reach = math.sqrt(2 * LOG_ACCURACY / min(exponent for _, _, exponent in primitives))
    limits = np.ceil(reach * np.linalg.norm(np.linalg.inv(axes), axis=0)).astype(int)
    shifts = np.array(list(itertools.product(*(range(-n, n + 1) for n in limits)))) @ axes
    first, second = np.triu_indices(len(positions))
    vectors = (positions[second] - positions[first])[:, None] + shifts
    pair, image = np.nonzero(np.einsum("pij,pij->pi", vectors, vectors) < reach**2)
    rab = vectors[pair, image]
    squares, blocks = np.einsum("ij,ij->i", rab, rab), np.unique(pair, return_inverse=True)[1]
    parts = []
    for (iset, ipgf, alpha), (jset, jpgf, beta) in itertools.product(primitives, repeat=2):
        height = LOG_ACCURACY - alpha * beta / (alpha + beta) * squares
        kept = np.flatnonzero(height > 0)
        level = min(LEVELS - 1, max(0, int(math.log(cutoff / (RELATIVE_CUTOFF * (alpha + beta)), PROGRESSION))))
        same = {"level": level, "iset": iset, "ipgf": ipgf, "jset": jset, "jpgf": jpgf, "border_mask": 0}
        own = {"block": blocks[kept], "iatom": first[pair[kept]], "jatom": second[pair[kept]], "rab": rab[kept]}
        own["radius"] = np.sqrt(height[kept] / (alpha + beta))
        parts.append(own | {name: np.full(len(kept), value) for name, value in same.items()})
    tasks = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order = np.lexsort((tasks["jset"], tasks["iset"], tasks["block"], tasks["level"]))
    return {name: values[order] for name, values in tasks.items()}


def trials(draw: Draw) -> list[Trial]:
    lmax, is_molopt, cutoff = draw.choice([1, 2, 2, 3, 3]), draw.chance(0.5), draw.choice([140, 200, 300, 500])
    sets = draw_basis(draw, lmax, is_molopt)
    skewed = tuple(round(draw.uniform(68, 112)) for _ in range(3))
    angles = draw.choice([(90, 90, 90), (90, 90, 90), (90, 90, 120), (60, 60, 60), skewed, (45, 50, 55)])
    volume_of_atom, vacuum = draw.decades(60, 250), draw.choice([1, 1, 1, 3])  # In bohr³; a slab's cell is longer.

    def system(atoms: int) -> tuple[Floats, Floats, dict[str, Any]]:
        axes = axes_of((1, 1, 1, *angles))
        axes *= (atoms * volume_of_atom / np.linalg.det(axes)) ** (1 / 3)
        positions = draw.arrays.random((atoms, 3)) @ axes
        axes[2] *= vacuum
        return positions, axes, list_tasks(positions, axes, sets, cutoff)

    positions, axes, tasks = system(max(2, round(8 * draw.size * TASKS / len(system(8)[2]["level"]))))
    if is_orthorhombic := angles == (90, 90, 90):
        axes = np.diag(np.diag(axes))
    spacings = math.pi / np.sqrt(2 * cutoff / PROGRESSION ** np.arange(LEVELS))
    points = np.ceil(np.linalg.norm(axes, axis=1) / spacings[:, None]).astype(int)
    steps = axes / points[:, :, None]
    block_size, blocks = sum(shell.functions for shell in sets) ** 2, tasks["block"].max() + 1
    datasets = {
        "atoms/position": positions,
        "atoms/kind": np.zeros(len(positions), int),
        **{f"basis/0/{name}": values for name, values in basis_datasets(draw, sets).items()},
        **{f"levels/{name}": points for name in ("npts_global", "npts_local")},
        **{f"levels/{name}": 0 * points for name in ("shift_local", "border_width")},
        **{"levels/dh": steps, "levels/dh_inv": np.linalg.inv(steps)},
        **{f"tasks/{name}": values for name, values in tasks.items()},
        **{"blocks/offset": block_size * np.arange(blocks), "blocks/pab": draw.arrays.normal(size=blocks * block_size)},
        **{f"potential/{level}": draw.arrays.random(points[level, ::-1]) for level in range(LEVELS)},
    }
    with h5py.File(draw.folder / "input.h5", "w") as file:
        file.attrs.update(format=np.bytes_("ewald-grid-input"), version=1, orthorhombic=int(is_orthorhombic))
        file.update(datasets)

    in_task = 4.19 * tasks["radius"] ** 3 / np.linalg.det(steps)[tasks["level"]]
    degree_a, degree_b = (np.array([shell.lmax for shell in sets])[tasks[name]] for name in ("iset", "jset"))
    calls = round(CALLS * draw.size)
    description = words(
        f"{len(positions)} atoms to l = {lmax} in {'one set' if is_molopt else 'split sets'}",
        f"{len(in_task)} tasks",
        f"angles {'/'.join(map(str, angles))}",
        f"{2 * cutoff} Ry",
        vacuum > 1 and "a slab",
    )

    def trial(call: list[str], added: int, result: str) -> Trial:
        # A point takes a multiply-add for each degree, a row and a task's coefficients far more.
        terms = degree_a + degree_b + added + 1
        rows = 1.2 * in_task ** (2 / 3)
        each_task = 500 + 3 * monomials(degree_a + added / 2) * monomials(degree_b + added / 2) + terms**4
        operations = (in_task * (terms + 1) + rows * terms**2 + each_task).sum() + 10 * points.prod(axis=1).sum()

        def work(_: Statistics) -> tuple[float, float]:
            with h5py.File(draw.folder / f"{call[0]}.h5") as file:
                if not 0 < abs(file[result][()]).max() < math.inf:
                    raise Failure(f"{result} is zero or not finite")
            return calls * in_task.sum(), operations / in_task.sum()

        command = ["ewald-grid", *call, "input.h5", "-o", f"{call[0]}.h5", "--repeat", str(calls)]
        return Trial("grid", "point of a task", words(" ".join(call), description), command, work)

    function = draw.choice(["AB", "AB", *FUNCTIONS])
    options, added = draw.choice(
        [([], 0), (["--forces"], 1), (["--forces", "--virial"], 2), (["--tau", "--forces"], 3)]
    )
    if draw.number % 2 == 0:
        return [trial(["integrate", *options], added, "hab")]
    return [trial(["collocate", "--func", function], FUNCTIONS[function], "grid/0")]
