"""ewald-simulate as a whole process, with each size of its input in turn at ten times the usual.

The larger input repeats the usual one, or adds what no pixel sees, so its summed image is known.
"""

import functools
import itertools
import math
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

import h5py

from .harness import Baseline, Bench, Failure

NOISE = 1.5  # How far past ten times the time or the memory may go.


@dataclass(frozen=True)
class Sizes:
    """How often the input repeats each of its parts."""

    pixels: int = 1
    panels: int = 1
    sources: int = 1
    blocks: int = 1
    reflections: int = 1
    shoeboxes: int = 1
    shots: int = 1

    def images(self) -> int:
        return self.pixels * self.panels * self.shoeboxes * self.shots


def write_case(folder: Path, sizes: Sizes, grown: str) -> list[Path]:
    def table(name: str, header: str, rows: list[str]) -> None:
        (folder / name).write_text("\n".join([header, *rows, ""]))

    table("spectrum.txt", "energy_eV", [f"{9490 + step}" for step in range(20)] * sizes.sources)
    table("blocks.txt", "axis_x axis_y axis_z deviate", [f"1 {j} 2 {j - 2.5}" for j in range(6)] * sizes.blocks)
    indices = itertools.product(range(40 * sizes.reflections), range(40), range(20))
    table("hkl.txt", "h k l F", [f"{h} {k} {m} {50 + (7 * h + 3 * k + m) % 90}" for h, k, m in indices])
    edge, panels = (128, 64 * sizes.panels) if grown == "panels" else (1024, sizes.pixels)
    text = f"""
        beam.spectrum = "spectrum.txt"
        crystal = {{unit_cell = [79, 79, 38, 90, 90, 90], orientation_deg = [23, -41, 67], ncells = 20}}
        mosaic = {{spread_deg = 0.05, file = "blocks.txt"}}
        structure_factors = {{file = "hkl.txt", point_group = "222", friedel = true}}
        detector.pixel_size_mm = 0.075
        detector.panel_size_px = [{edge}, {edge}]
        detector.oversample = 1
        detector.panel = [{", ".join(["{origin_mm = [-38, 38, -115]}"] * panels)}]
        """
    if grown in ("shoeboxes", "shots"):
        count = 600 if grown == "shoeboxes" else 20
        boxes = [f"0 {40 * (j % 25)} {40 * (j // 25)} 13 13" for j in range(count)] * sizes.shoeboxes
        table("boxes.txt", "panel fast slow n_fast n_slow", boxes)
        table("data.txt", "observed", [f"{j % 13}" for j in range(169)] * len(boxes))
        text += """pixels.shoeboxes = "boxes.txt"
            likelihood = {file = "data.txt", readout_sigma_photons = 1.2, scale_gradient = true}"""
    files = [folder / f"{shot}.toml" for shot in range(30 * sizes.shots if grown == "shots" else 1)]
    for file in files:
        file.write_text(text)
    return files


@dataclass(frozen=True)
class Measure:
    seconds: float
    peak_bytes: float
    photons: float


def measure(bench: Bench, setup: str, sizes: Sizes, grown: str) -> Measure:
    folder = bench.scratch / "growth"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    files = write_case(folder, sizes, grown)
    start = time.perf_counter()
    statistics = bench.drive(setup, 1, "ewald-simulate", *files, "-o", f"{folder}/")
    seconds = time.perf_counter() - start
    photons = 0.0
    for file in files:
        with h5py.File(file.with_suffix(".h5")) as result:
            photons += result["image"][()].sum()
    return Measure(seconds, statistics["peak_host_bytes"], photons)


def checked(bench: Bench, setup: str, grown: str, usual: Measure) -> float:
    sizes = replace(Sizes(), **{grown: 10})
    large = measure(bench, setup, sizes, grown)
    if usual.photons <= 0 or not math.isclose(large.photons, sizes.images() * usual.photons, rel_tol=1e-7):
        raise Failure(f"it gave {large.photons} photons, not {sizes.images()} times {usual.photons}")
    growth = f"{large.seconds / usual.seconds:.1f} times the time, {large.peak_bytes / usual.peak_bytes:.1f} the memory"
    if max(large.seconds / usual.seconds, large.peak_bytes / usual.peak_bytes) > 10 * NOISE:
        raise Failure(growth)
    bench.remark(f"{large.peak_bytes / usual.peak_bytes:.1f} times the memory")
    return large.seconds


def run(bench: Bench) -> None:
    for grown in vars(Sizes()):
        name = f"diffraction growth: {grown} x 10"
        for setup in bench.growth_setups() if bench.wants(name) else []:
            usual = measure(bench, setup, Sizes(), grown)
            baseline = Baseline("ten times the usual size's time, in this run", 10 * usual.seconds)
            bench.time(name, setup, functools.partial(checked, bench, setup, grown, usual), baseline)
