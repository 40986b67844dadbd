"""ewald-process with nothing given: on a simulated sweep beside mxi, and on the thaumatin stills."""

import json
import os
import shutil
import statistics
from functools import partial
from pathlib import Path

from .bragg import HITS, STREAM_LENGTH, Thaumatin
from .bragg_sweep import errors, simulate, timed
from .harness import Baseline, Bench, Failure, execute

STILLS = {"cores": 200, "gpu": STREAM_LENGTH, "all": STREAM_LENGTH}
THAUMATIN_CELL = (57.8, 57.8, 150.6)


def process_seconds(bench: Bench, setup: str, output: Path, *inputs: str | Path) -> float:
    """The median of three runs."""
    seconds = []
    for _ in range(3):
        shutil.rmtree(output, ignore_errors=True)
        seconds.append(timed(partial(bench.drive, setup, 1, "ewald-process", *inputs, "-o", output), setup).wall)
    return statistics.median(seconds)


def unaided_seconds(bench: Bench, setup: str, folder: Path, max_r: float = 0.02) -> float:
    """For the frames and the truth that ewald-pipeline has left in a folder."""
    seconds = process_seconds(bench, setup, folder / "processed", folder / "frames.nxs")
    overall, outer = errors(folder, "processed/merged.mtz")
    bench.remark(f"R against the truth {overall:.4f}, outer shell {outer:.4f}")
    if not overall <= max_r:
        raise Failure(f"the merge's R against the truth is {overall:.4f}, which is over {max_r:.4f}")
    return seconds


def run_mxi(program: Path, folder: Path, setup: str) -> tuple[Baseline, float]:
    """Its time, and its R against the truth. Its merged file is made afterwards, and not timed."""
    own, cores = folder / f"mxi-{setup}", 1 if setup == "core" else len(os.sched_getaffinity(0))
    own.mkdir()
    inside = ("env", "-C", own, program)
    timing = timed(partial(execute, *inside, "process", folder / "frames.nxs", "-j", str(cores)), setup)
    execute(*inside, "merge", "scaled.rflx", "-o", "merged.mtz")
    baseline = Baseline("mxi 1.3.5 on the same cores, timed in this run", timing.wall)
    return baseline, errors(folder, f"{own.name}/merged.mtz")[0]


def run_sweep(bench: Bench) -> None:
    name, model, folder = "bragg/process_900", bench.shared / "density/1orc.pdb", bench.scratch / "process_900"
    mxi = Path(os.environ["EWALD_CACHE"]) / "mxi-1.3.5/bin/mxi"
    setups = [setup for setup in bench.setups if setup in ("core", "cores")]
    if not (setups and bench.wants(name, model)):
        return
    simulate(bench, model, folder, 900, {})
    for setup in setups:
        if not mxi.exists():
            bench.time(name, setup, partial(unaided_seconds, bench, setup, folder))
            continue
        baseline, mxi_r = run_mxi(mxi, folder, setup)
        bench.time(name, setup, partial(unaided_seconds, bench, setup, folder, mxi_r), baseline)
        bench.remark(f"mxi: R {mxi_r:.4f}")
    shutil.rmtree(folder)


def stills_seconds(frames: Thaumatin, setup: str) -> float:
    """Copies of four stills cannot show a space group, so only the lattice is checked."""
    bench, output = frames.bench, frames.folder / "processed"
    folder, _ = frames.repeated(HITS, STILLS[setup])
    seconds = process_seconds(bench, setup, output, folder, "--experiment", frames.data / "geometry.expt")
    cell = sorted(json.loads((output / "summary.json").read_text())["cell"][:3])
    if any(abs(found / right - 1) > 0.01 for found, right in zip(cell, THAUMATIN_CELL, strict=True)):
        raise Failure(f"the cell is {cell}")
    bench.remark(f"{sum(file.stat().st_size for file in output.iterdir()) / 1e6:.0f} MB written")
    shutil.rmtree(output)
    return seconds


def run(bench: Bench) -> None:
    run_sweep(bench)
    for setup in [setup for setup in bench.setups if setup in STILLS]:
        name = f"bragg/process_stills_{STILLS[setup]}"
        if bench.wants(name, bench.shared / "bragg/data/thaumatin"):
            bench.time(name, setup, partial(stills_seconds, Thaumatin(bench), setup))
