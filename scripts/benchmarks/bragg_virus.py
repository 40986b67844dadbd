"""Integration of a simulated sweep of a virus crystal (5CVZ) on a detector of 18 megapixels."""

import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .bragg_process import unaided_seconds
from .bragg_sweep import errors, timed
from .harness import Bench, Failure, execute

EDGE = 226.35
EXPERIMENT = """
model = "5cvz.pdb"
frames = 900
d_min_A = 3
sweep = { step_deg = 0.1 }
crystals = { size_um = 60, domain_size_A = 3000, mosaic_spread_deg = 0.05, mosaic_blocks = 4 }
beam = { energy_eV = 12400, energies = 1, divergence_mrad = 0.2, fluence_per_um2 = 5e6 }
background = { air_photons = 0.1, solvent_photons = 0.2 }

[detector]
distance_mm = 430
pixel_size_mm = 0.075
size_px = [4148, 4362]
module_size_px = [1028, 512]
gap_px = 12
beam_stop_mm = 2
sensor_thickness_mm = 0.45
saturation_photons = 1000000
"""


def checked_seconds(bench: Bench, setup: str, folder: Path) -> float:
    """The median of three runs."""
    sweep, seconds = folder / "sweep.h5", []
    known = ("--cell", f"{EDGE},{EDGE},{EDGE},90,90,90", "--space-group", "P213", "--d-min", "3")
    for _ in range(3):
        sweep.unlink(missing_ok=True)
        integrate = partial(bench.drive, setup, 1, "ewald-integrate", folder / "frames.nxs", *known, "-o", sweep)
        seconds.append(timed(integrate, setup).wall)
    bench.drive(setup, 1, "ewald-merge", sweep, "--reference", folder / "truth.mtz", "--mtz", folder / "ewald.mtz")
    overall, outer = errors(folder, "ewald.mtz")
    bench.remark(f"R against the truth {overall:.4f}, outer shell {outer:.4f}")
    if not overall < 0.02:
        raise Failure(f"the merge's R against the truth is {overall:.4f}")
    return statistics.median(seconds)


def run(bench: Bench) -> None:
    """Only with a GPU, since a core would take half an hour to simulate the frames."""
    jobs: dict[str, Callable[[Bench, str, Path], float]] = {
        "bragg/virus_sweep_whole_process": checked_seconds,
        "bragg/process_virus": unaided_seconds,
    }
    model, setups = bench.shared / "density/5cvz.pdb", [setup for setup in bench.setups if setup in ("gpu", "all")]
    if not (setups and shutil.which("nvidia-smi") and (wanted := [name for name in jobs if bench.wants(name, model)])):
        return
    folder = bench.scratch / "virus"
    folder.mkdir()
    (folder / "sweep.toml").write_text(EXPERIMENT)
    execute(bench.programs / "ewald-pipeline", folder / "sweep.toml", "--model", model, "--write-frames", "-o", folder)
    for name in wanted:
        for setup in setups:
            bench.time(name, setup, partial(jobs[name], bench, setup, folder))
    shutil.rmtree(folder)
