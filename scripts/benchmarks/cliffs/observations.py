"""ewald-merge on simulated stills and sweeps, in ewald-integrate's file. The unit is an observation."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import h5py
import numpy as np

from ..harness import Failure, Statistics
from .draws import Draw, Floats, Trial, axes_of, draw_crystal, reflections_to, words

OBSERVATIONS = 500_000  # Of a draw of size 1.
MAX_ORDER = 60
MAX_SWEEPS = 2000  # For each size of 1.

Columns = dict[str, Any]


@dataclass
class Reflections:
    """At a wavelength of 1 Å, with the beam along -z."""

    draw: Draw

    def __post_init__(self) -> None:
        self.crystal = draw_crystal(self.draw)
        self.d_min = max(0.8, max(self.crystal.cell[:3]) / (MAX_ORDER * self.draw.uniform(0.5, 1)))
        self.hkl, self.vectors = reflections_to(self.crystal, self.d_min)
        self.lengths = np.linalg.norm(self.vectors, axis=1)
        # Exponentially distributed, and a function of the resolution alone, so that they have every symmetry.
        shares = (self.lengths * self.d_min) ** 2 * 1e7 % 1
        self.intensities = -np.log(0.001 + 0.999 * shares) * self.draw.decades(50, 5000)

    def rotations(self, count: int) -> Floats:
        matrices = np.linalg.qr(self.draw.arrays.normal(size=(count, 3, 3)))[0]
        return np.asarray(matrices * np.linalg.det(matrices)[:, None, None])

    def trial(self, family: str, entries: Columns, rows: Columns, options: list[list[str]], note: str) -> Trial:
        """`rows` has each observation's `reflection` and `scale` besides its columns."""
        draw, chosen = self.draw, rows.pop("reflection")
        mean = rows.pop("scale") * rows["partiality"] * self.intensities[chosen]
        sigma = np.sqrt(mean + 100)
        rows |= {
            "i_prf": mean + sigma * draw.arrays.standard_normal(len(mean)),
            "sigma_prf": sigma,
            "rlp": 1 + 0 * mean,
        }
        frames = len(entries["observations"])
        entries = {"frame": np.arange(1, frames + 1), "wavelength": np.ones(frames)} | entries
        with h5py.File(draw.folder / "observations.h5", "w") as file:
            file.attrs.update(format="ewald-observations", version=1)
            file.update({f"crystals/{name}": values for name, values in entries.items()})
            file.update({f"observations/{name}": values.astype(np.float32) for name, values in rows.items()})
            file["observations/hkl"] = self.hkl[chosen].astype(np.int16)

        shared = [["--anomalous"], ["--unmerged-mtz", "unmerged.mtz"], ["--html", "report.html"]]
        options = [option for option in shared + options if draw.chance(0.3)]
        command = ["ewald-merge", "observations.h5", "--space-group", self.crystal.group, "--mtz", "merged.mtz"]
        rows_written = draw.size * ("--unmerged-mtz" in sum(options, []))  # One core sorts them, whatever merges.
        description = words(f"{self.crystal} to {self.d_min:.1f} Å", note, *(option[0] for option in options))
        return Trial(
            family, "observation", description, sum(options, command), partial(merging_work, frames, rows_written)
        )


def merging_work(frames: int, rows_written: float, figures: Statistics) -> tuple[float, float]:
    """A unique reflection is sorted, tested and written, which is about the work of two observations. A frame has its
    scales, and in an unmerged file a header as long as 15 rows. Sorting and writing a row takes a third as much."""
    if figures["merged"] < 0.2 * figures["observations"]:
        raise Failure(f"only {figures['merged']:.0f} of {figures['observations']:.0f} observations were merged")
    return figures["observations"], 1 + rows_written / 3 + (2 * figures["unique"] + 5 * frames) / figures[
        "observations"
    ]


def stills(draw: Draw) -> list[Trial]:
    """Crystals take a few orientations in turn, each with its own flux, scale and noise."""
    known = Reflections(draw)
    widths = max(draw.decades(5e-4, 5e-3), 12 / len(known.hkl)) * (1 + 0.3 / (known.d_min * known.lengths))
    rotations, seen, angles = known.rotations(60), [], []
    for rotation in rotations:
        off_sphere = known.vectors @ rotation[:, 2] / known.lengths - known.lengths / 2
        seen.append(np.flatnonzero(abs(off_sphere) < 3 * widths))
        angles.append(off_sphere[seen[-1]])
    crystals = max(20, math.ceil(draw.size * OBSERVATIONS * len(seen) / sum(map(len, seen))))
    counts = np.resize([len(own) for own in seen], crystals)
    chosen, dpsi = (np.resize(np.concatenate(parts), counts.sum()) for parts in (seen, angles))
    flux, scale = np.repeat(draw.arrays.lognormal(0, 0.3, (2, crystals)), counts, axis=1)
    rows = {"reflection": chosen, "scale": flux * scale, "background": flux, "dpsi": dpsi}
    rows["partiality"] = np.exp(-((dpsi / widths[chosen]) ** 2) / 2)
    entries = {"observations": counts, "axes": np.resize(axes_of(known.crystal.cell) @ rotations, (crystals, 9))}
    return [known.trial("merge stills", entries, rows, [["--no-post-refine"]], f"{crystals} crystals")]


def sweeps(draw: Draw) -> list[Trial]:
    """Small wedges of many crystals, or whole turns of a few, about the axis x."""
    known = Reflections(draw)
    frames, step = draw.choice([(10, 1.0), (50, 0.2), (180, 0.5), (1800, 0.1), (720, 0.5)])
    count = min(
        math.ceil(draw.size * OBSERVATIONS * 180 / (len(known.hkl) * frames * step)), round(draw.size * MAX_SWEEPS)
    )
    rotations, passages = known.rotations(min(count, 30)), []
    for rotation in rotations:
        _, y, z = (known.vectors @ rotation).T
        cosine = known.lengths**2 / 2 / np.hypot(y, z)
        reaches = np.flatnonzero(cosine < 0.98)
        both = np.arctan2(y, z)[reaches] + [[1], [-1]] * np.arccos(cosine[reaches])
        phi = np.degrees(both).ravel() % 360
        order = np.argsort(phi)[: np.count_nonzero(phi < frames * step)]
        passages.append(
            (np.tile(reaches, 2)[order], phi[order], np.bincount((phi[order] / step).astype(int), None, frames))
        )
    chosen, phi, counts = (np.concatenate([passages[i % len(passages)][j] for i in range(count)]) for j in range(3))
    sizes = np.repeat(np.repeat(draw.arrays.lognormal(0, 0.3, count), frames), counts)
    rows = {"reflection": chosen, "scale": sizes * (1 + 0.2 * np.sin(np.radians(2 * phi))), "phi": phi, "z": phi / step}
    rows |= dict.fromkeys(("partiality", "background", "flux", "fit_share"), np.ones_like(phi))
    within = np.tile(np.arange(frames), count)
    same: Columns = {
        "frame_range": [1, frames],
        "rotation_axis": [1.0, 0, 0],
        "beam_direction": [0, 0, -1.0],
        "mount": np.eye(3).ravel(),
    }
    entries = {name: np.tile(value, (len(within), 1)) for name, value in same.items()} | {
        "observations": counts,
        "frame": within + 1,
        "sweep": np.repeat(np.arange(1, count + 1), frames),
        "phi_range": step * (within[:, None] + [0, 1]),
        "axes": np.repeat(np.resize(axes_of(known.crystal.cell) @ rotations, (count, 9)), frames, axis=0),
    }
    return [known.trial("merge sweeps", entries, rows, [["--no-absorption"]], f"{count} × {frames} frames of {step}°")]
