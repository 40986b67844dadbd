"""Sweeps of 1orc that ewald-pipeline simulates, from NXmx frames to a merged MTZ file, through Ewald and DIALS."""

import os
import re
import resource
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py

from .harness import Baseline, Bench, Failure, execute
from .truth import compare

EXAMPLE = Path(__file__).parents[2] / "docs/examples/sweep.toml"
CELL, GROUP, D_MIN = (34.77, 39.17, 48.31, 90, 90, 90), "P212121", 1.5
CELL_TEXT = ",".join(map(str, CELL))
# What differs from the example, and the setups.
SWEEPS = {
    900: ({}, ("core", "cores")),
    3600: (
        {
            "step_deg": 0.1,
            "distance_mm": 92,
            "pixel_size_mm": 0.075,
            "size_px": [2048, 2048],
            "module_size_px": [1020, 506],
            "gap_px": 8,
        },
        ("cores", "gpu", "all"),
    ),
}


@dataclass(frozen=True)
class Timing:
    wall: float
    cpu: float


def timed(work: Callable[[], object], setup: str) -> Timing:
    """The processes that `work` starts. For one core, all are bound to the same one."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)} if setup == "core" else allowed)
    start, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    try:
        work()
    finally:
        os.sched_setaffinity(0, allowed)
    return Timing(time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu)


def simulate(bench: Bench, model: Path, folder: Path, frames: int, changes: dict[str, object]) -> None:
    text = EXAMPLE.read_text()
    for key, value in changes.items():
        text = re.sub(rf"(?m)^{key} = .*$", f"{key} = {value}", text)
    folder.mkdir()
    (folder / "sweep.toml").write_text(text)
    options = ("--model", str(model), "--frames", str(frames), "--write-frames", "-o", str(folder))
    execute(bench.programs / "ewald-pipeline", folder / "sweep.toml", *options)
    with h5py.File(folder / "frames.nxs", "r+") as file:  # A real header is a little off.
        for name in ("distance", "transformations/distance"):
            file[f"/entry/instrument/detector/{name}"][()] += 0.3


def errors(folder: Path, name: str) -> tuple[float, float]:
    """R against the truth, of all reflections and of the outer tenth."""
    found = compare(folder / "truth.mtz", folder / name)
    if found.completeness < 0.95 or not found.has_laue_group:
        raise Failure(f"{name} has another Laue group, or only {found.completeness:.0%} of the reflections")
    return found.r, found.outer_r


def run_dials(programs: Path, folder: Path, cores: int) -> None:
    for program, *words in map(
        str.split,
        (
            "dials.import frames.nxs",
            f"dials.find_spots imported.expt nproc={cores}",
            f"dials.index imported.expt strong.refl unit_cell={CELL_TEXT} space_group={GROUP}",
            "dials.refine indexed.expt indexed.refl",
            f"dials.integrate refined.expt refined.refl prediction.d_min={D_MIN} nproc={cores}",
            "dials.scale integrated.expt integrated.refl output.html=None",
            "dials.merge scaled.expt scaled.refl truncate=False output.html=None output.mtz=dials.mtz",
        ),
    ):
        execute("env", "-C", folder, f"OMP_NUM_THREADS={cores}", programs / program, *words)


def run_ewald(bench: Bench, setup: str, folder: Path) -> None:
    known = ("--cell", CELL_TEXT, "--space-group", GROUP, "--d-min", str(D_MIN))
    bench.drive(setup, 1, "ewald-integrate", folder / "frames.nxs", *known, "-o", folder / "sweep.h5")
    bench.drive(setup, 1, "ewald-merge", folder / "sweep.h5", "--mtz", folder / "ewald.mtz")


def checked_seconds(bench: Bench, setup: str, folder: Path, dials: Timing | None) -> float:
    timing = timed(partial(run_ewald, bench, setup, folder), setup)
    own = errors(folder, "ewald.mtz")
    bench.remark(f"{timing.cpu:.1f} CPU seconds; R against the truth {own[0]:.4f}, outer shell {own[1]:.4f}")
    if not own[0] < 0.05:
        raise Failure(f"the merge's R against the truth is {own[0]:.4f}")
    if dials:
        other = errors(folder, "dials.mtz")
        bench.remark(f"DIALS: {dials.cpu:.0f} CPU seconds; R {other[0]:.4f}, outer shell {other[1]:.4f}")
        if own[0] > other[0] or own[1] > other[1]:
            raise Failure("DIALS is closer to the truth")
    return timing.wall


def run(bench: Bench) -> None:
    model, programs = bench.shared / "density/1orc.pdb", Path(os.environ["EWALD_CACHE"]) / "dials-3.26/bin"
    for frames, (changes, suited) in SWEEPS.items():
        name, folder = f"bragg/sweep_{frames}_whole_process", bench.scratch / f"sweep_{frames}"
        setups = [setup for setup in bench.setups if setup in suited]
        if not (setups and bench.wants(name, model)):
            continue
        simulate(bench, model, folder, frames, changes)
        for setup in setups:
            dials = None
            if not changes and programs.exists():
                cores = 1 if setup == "core" else len(os.sched_getaffinity(0))
                dials = timed(partial(run_dials, programs, folder, cores), setup)
            baseline = Baseline("DIALS 3.26 on the same cores, timed in this run", dials.wall) if dials else None
            bench.time(name, setup, partial(checked_seconds, bench, setup, folder, dials), baseline)
        shutil.rmtree(folder)
