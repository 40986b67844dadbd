"""What each workload needs at the least, and so its roofline bound (Williams, Waterman and Patterson, 2009).

The counts are of the innermost work only, and those of frames, merging, density and the pipeline are rough. What keeps
a workload from its bound stands beside its count.
"""

import math
from dataclasses import dataclass, replace
from fnmatch import fnmatch

from .limits import Limits


@dataclass(frozen=True)
class Needs:
    """Multiply-adds, the bytes that come in and go out, and those that pass through the worker's memory besides."""

    operations: float = 0
    bytes_in: float = 0
    bytes_out: float = 0
    bytes_kept: float = 0
    on_one_core: bool = False

    def seconds(self, limits: Limits) -> float:
        """Arithmetic, memory and the link's two directions can all overlap, so the slowest counts."""
        times = [
            self.operations / limits.operations,
            (self.bytes_in + self.bytes_out + self.bytes_kept) / limits.memory,
        ]
        if limits.upload and limits.download:
            times += [self.bytes_in / limits.upload, self.bytes_out / limits.download]
        return max(times)

    def times(self, count: float) -> "Needs":
        moved = count * self.bytes_in, count * self.bytes_out, count * self.bytes_kept
        return Needs(count * self.operations, *moved, self.on_one_core)


# A bright step is a parabola (2), an exponential to 1e-12 (11) and a sum (1); derivatives add three sums. Steps below
# exp(-30) of their peak need nothing: 98.9 % of a whole image's, and 57 % of the shoeboxes'.
STEP = 14
IMAGE = 8 * 4_485_690
BOXES = 8 * 101_400
FULL_IMAGE = Needs(0.011 * 7.177e9 * STEP, bytes_out=IMAGE)
SCALE_GRADIENT = Needs(0.43 * 2.434e8 * STEP, bytes_out=BOXES + 8 * 2 * 28_071)

# A point of a task takes a multiply-add for each degree along its row, and one more. Forces and the virial add two
# degrees, and a skewed cell two products for the Gaussian. All lists have the same four levels.
GRIDS = 8 * (125**3 + 75**3 + 45**3 + 25**3)
LISTS = {  # Tasks, points, multiply-adds, and bytes of the matrix.
    "h2o64_tzv2p": (314_536, 1.73e9, 3.6e9, 8 * 3.29e6),
    "h2o64_molopt": (326_744, 1.85e9, 6.7e9, 8 * 1.09e6),
    "h2o64_triclinic": (314_786, 1.24e9, 1.24e9 * (3.6 / 1.73 + 2), 8 * 3.29e6),
}


def bright_share(ncells: int) -> float:
    """Steps are bright within a sphere about each reflection, which is the smaller the larger the crystal."""
    return 4 / 3 * math.pi * (math.sqrt(30 * 0.63 / 2) / ncells) ** 3


def shot(pixels: float, steps: int, ncells: int, table_bytes: float = 0) -> Needs:
    """`steps` are those of each pixel."""
    return Needs(bright_share(ncells) * pixels * steps * STEP, table_bytes, 8 * pixels)


def frames(pixels: float) -> Needs:
    """A byte for each pixel comes in. Decoding and a threshold from two running sums take about 10."""
    return Needs(10 * pixels, bytes_in=pixels)


def merge(observations: float, bytes_of_each: int = 30) -> Needs:
    """Each of about ten rounds of scaling reads 16 of an observation's bytes again."""
    return Needs(bytes_in=bytes_of_each * observations, bytes_kept=160 * observations)


def density(atoms: int, points: int, reflections: int) -> Needs:
    """An atom has two Gaussians of about 1000 points. The smallest grid's real FFT takes N log2 N and three passes."""
    return Needs(2000 * atoms + points * math.log2(points), 40 * atoms, 16 * reflections, 3 * 16 * points)


def simulated_frames(pixels: float, steps: int, ncells: int) -> Needs:
    """Besides its steps, a pixel takes about 50 for its noise and 10 to find spots."""
    return Needs(pixels * (bright_share(ncells) * steps * STEP + 60), bytes_kept=pixels * (16 + 8))


NEEDS = {
    # Cores sum a band of energies whole, for a whole vector of pixels, if any of its steps is bright. On many cores, a
    # millisecond of planning and final sums stays on one thread.
    "diffraction a_full_image": FULL_IMAGE,
    # Its kernel has 255 registers, and too few warps to hide the latency of FP64. The last half of the derivatives
    # takes 0.15 ms to come back.
    "diffraction b_refinement": Needs(0.43 * 2.434e8 * (STEP + 3), bytes_out=14 * BOXES),
    "diffraction c_scale_gradient": SCALE_GRADIENT,
    # Symmetry leaves 54 of the 216 haloes, at 6 each; three exponentials, and about 60 for the ray and its indices.
    "diffraction d_diffuse": Needs(4.486e6 * (54 * 6 + 3 * 11 + 60), bytes_out=IMAGE),
    # Three times the steps of a, and in a divergent beam the exponent takes 15 in place of 2.
    "diffraction e_tilted_thick": replace(FULL_IMAGE, operations=0.011 * 2.153e10 * (STEP + 13)),
    # Fringes and haloes have no dark steps. A fringe takes six sines of 10 with their arguments, and 14 for its three
    # offsets and the ratio; its slopes double that. Each of two haloes takes 7, or 11 with derivatives.
    "diffraction a, square": Needs(7.177e9 * 74, bytes_out=IMAGE),
    "diffraction b, square": Needs(2.434e8 * 2 * 74, bytes_out=6 * BOXES),
    "diffraction a, diffuse": Needs(FULL_IMAGE.operations + 7.177e9 * 2 * 7, bytes_out=IMAGE),
    "diffraction b, diffuse": Needs(2.434e8 * (0.43 * (STEP + 3) + 2 * 11), bytes_out=14 * BOXES),
    # With 5 cells, a tenth of the steps are dark, and 16 nodes stand for the 40 sources.
    "diffraction a, 5 cells": Needs(0.9 * 7.177e9 * 16 / 40 * STEP, bytes_out=IMAGE),
    # Spots are 7 pixels apart, so no pixel is dark, and every ray, orientation and band needs a test.
    "diffraction a, large cell": shot(4_485_690, 1600, 8),
    "diffraction a, means": replace(FULL_IMAGE, bytes_out=5 * IMAGE),
    # Each of 12 curvatures takes 60 for a band of 50 steps.
    "diffraction b, curvatures": Needs(0.43 * 2.434e8 * (STEP + 4 + 12 * 60 / 50), bytes_out=26 * BOXES),
    "diffraction stream, for each shot": SCALE_GRADIENT,
    "refine shots*": Needs(0.43 * 2.434e8 * (STEP + 3)),  # As b, whose outputs stay on the worker.
    "diffraction a with 400 blocks": replace(FULL_IMAGE, operations=40 * FULL_IMAGE.operations),
    "diffraction stream without stored models": SCALE_GRADIENT.times(22_000),
    "whole process, a small case": shot(64 * 48, 1, 6),
    "whole process, a_full_image": replace(FULL_IMAGE, bytes_kept=2 * IMAGE),  # The copy into the page cache.
    # The usual size is 2^20 pixels of 120 steps, and a table of 32,000 rows of about 12 bytes.
    **{f"diffraction growth: {grown} *": shot(2**20, 1200, 20) for grown in ("blocks", "sources")},
    **{f"diffraction growth: {grown} *": shot(10 * 2**20, 120, 20) for grown in ("pixels", "panels")},
    "diffraction growth: reflections *": shot(2**20, 120, 20, 12 * 320_000),
    **{f"diffraction growth: {grown} *": shot(6000 * 13**2, 120, 20) for grown in ("shoeboxes", "shots")},
    # A GPU waits for the cores, which read and hash the files. Frames whose geometry varies go one to a task.
    "bragg/frame_*": frames(6.22e6),
    **{f"bragg/stills_{count}_*": frames(count * 6.22e6) for count in (200, 5000)},
    **{f"bragg/process_stills_{count}": frames(count * 6.22e6) for count in (200, 5000)},
    # A reflection takes about 300 operations, and its passage 56 bytes.
    "bragg/predict_wedge_300": Needs(300, bytes_out=56).times(36_078),
    "bragg/predict_wedge_600": Needs(300, bytes_out=56).times(288_362),
    "bragg/growth_frames": frames(500 * 2000**2),
    # The survey for masks reads eight of these few frames once more.
    "bragg/growth_pixels": frames(100 * 2000**2),
    # A background is read, and a factor read and written.
    "bragg/flux_66m_resident": Needs(bytes_kept=12 * 66e6),
    # One thread reads the columns. On cores, each round reorders from crystals to reflections and back.
    **{f"bragg/merge_{size}m*": merge(1e6 * size) for size in (2, 66)},
    "bragg/growth_rows": merge(2e6, bytes_of_each=60),  # As text.
    # As for stills, with at least two bits for each pixel coming in; it is written and read once as 16 bits.
    **{
        f"bragg/{name}*": Needs(10, bytes_in=1 / 4, bytes_kept=4).times(pixels)
        for name, pixels in (
            ("sweep_900", 900 * 981 * 1043),
            ("process_900", 900 * 981 * 1043),
            ("sweep_3600", 3600 * 2048**2),
            ("virus_sweep", 900 * 4148 * 4362),
            ("process_virus", 900 * 4148 * 4362),
        )
    },
    # On a GPU the kernels take a tenth of the time; the host lists and sorts the Gaussians.
    "density 5cvz": density(21_220, 138**3, 58_138),
    "density growth: atoms *": density(160 * 326, 235 * 106 * 120, 775_000),
    "pipeline, for each frame*": simulated_frames(2048**2, 200, 20),
    "pipeline growth: frames *": simulated_frames(300 * 768**2, 28, 9),
    # That a packed file is too large may show only once 48 MiB of it are unpacked.
    "slowest refusal*": Needs(bytes_kept=48 * 2**20, on_one_core=True),
}
# Two h shells have degree 10, on a sphere of 12,770 points. DADB and tau add two degrees, and the virial two more.
for tasks in (1, 500):
    grid, blocks = 8 * 60**3, 8 * 36**2 * tasks
    NEEDS[f"grid l = 5, {tasks} *DADB"] = Needs(13 * 12_770 * tasks, blocks, grid)
    NEEDS[f"grid l = 5, {tasks} *virial"] = Needs(15 * 12_770 * tasks, grid + blocks, blocks)
# Cores mask lanes at a sphere's edge, and load and store for every few multiply-adds. On a GPU no point can start until
# all of pab has crossed the link and become polynomials, and the last part of hab comes home with nothing beside it.
for name, (tasks, points, operations, matrix) in LISTS.items():
    NEEDS[f"{name} collocate*"] = Needs(operations, matrix, GRIDS)
    NEEDS[f"{name} integrate*"] = Needs(operations, GRIDS, matrix)
    NEEDS[f"{name} forces+virial*"] = Needs(operations + 2 * points, GRIDS + matrix, matrix)
    # A task is read as 68 bytes, and sorted into tables of 128.
    NEEDS[f"{name} create"] = Needs(bytes_in=68 * tasks, bytes_out=128 * tasks, on_one_core=True)
for call in ("collocate", "forces+virial"):
    NEEDS[f"grid growth, 640 waters, {call}"] = NEEDS[f"h2o64_tzv2p {call}*"].times(10)
# Three collocations and three integrations, one of them with forces. CP2K's other work is left out.
NEEDS["cp2k whole run"] = Needs(
    5 * NEEDS["h2o64_tzv2p collocate*"].operations + NEEDS["h2o64_tzv2p forces+virial*"].operations
)


def bound_of(workload: str, setup: str, limits: dict[str, Limits]) -> float | None:
    needs = next((needs for pattern, needs in NEEDS.items() if fnmatch(workload, pattern)), None)
    own = limits.get("core" if needs and needs.on_one_core else setup)
    return needs.seconds(own) if needs and own else None
