"""A whole run of ewald-refine shots, from frames of four megapixels, with shots at least the size of b_refinement."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .harness import Baseline, Bench, Failure, execute

MODEL = Path(__file__).parents[2] / "docs/examples/helices.pdb"
SHOTS = {"core": 3, "cores": 16, "gpu": 300, "all": 300}
PIXELS = 600 * 13 * 13
MODELS = {
    "refine shots, for each evaluation": ["--energies", "50", "--mosaic-blocks", "12", "--oversample", "2"],
    # The default model, with all of its parameters.
    "refine Gaussian spots, for each evaluation": ["--divergence", "0.05"],
}
EXPERIMENT = """
d_min_A = 1.35
[crystals]
domain_size_A = 400
mosaic_blocks = 12
[beam]
energies = 50
fluence_per_um2 = 5e10
[detector]
distance_mm = 75
pixel_size_mm = 0.075
size_px = [2048, 2048]
oversample = 2
read_noise_photons = 0.3
"""
AXES = ("real_space_a", "real_space_b", "real_space_c")


def axes_of(experiments: dict[str, Any]) -> Any:
    return np.array([[crystal[axis] for axis in AXES] for crystal in experiments["crystal"]])


def write_start(folder: Path) -> None:
    """Each crystal is turned by 0.05°, and each of its lengths is 0.3 % off."""
    experiments = json.loads((folder / "truth.expt").read_text())
    random = np.random.default_rng(1)
    for crystal, axes in zip(experiments["crystal"], axes_of(experiments), strict=True):
        turn = random.normal(size=3)
        turned = axes + np.cross(np.radians(0.05) * turn / np.linalg.norm(turn), axes)
        crystal.update(zip(AXES, (turned * random.choice([0.997, 1.003], (3, 1))).tolist(), strict=True))
    (folder / "start.expt").write_text(json.dumps(experiments))


def median_errors(folder: Path) -> tuple[float, float]:
    """In degrees and per cent. The cell has right angles."""
    found, truth = (axes_of(json.loads((folder / name).read_text())) for name in ("refined.expt", "truth.expt"))
    lengths, true_lengths = (np.linalg.norm(axes, axis=2, keepdims=True) for axes in (found, truth))
    turns = np.linalg.norm(found / lengths - truth / true_lengths, axis=(1, 2)) / np.sqrt(2)
    return float(np.degrees(np.median(turns))), float(100 * np.median(abs(lengths / true_lengths - 1).max(axis=1)))


def shots_in(bench: Bench, shots: int) -> Path:
    folder = bench.scratch / f"refine{shots}"
    if not folder.exists():
        experiment = bench.scratch / "refine.toml"
        experiment.write_text(f"model = {json.dumps(str(MODEL))}\nframes = {shots}{EXPERIMENT}")
        execute(bench.programs / "ewald-pipeline", experiment, "--write-frames", "-o", folder)
        write_start(folder)
    return folder


def seconds_for_each_evaluation(bench: Bench, setup: str, model: list[str]) -> float:
    shots = SHOTS[setup]
    folder = shots_in(bench, shots)
    files = ["--experiment", folder / "start.expt", "--reference", folder / "truth.mtz", "-o", folder / "refined.expt"]
    start = time.perf_counter()
    run = bench.drive(setup, 1, "ewald-refine", "shots", *map(str, files), "--box-size", "13", *model)
    whole = time.perf_counter() - start
    turn, cell = median_errors(folder)
    if run["converged"] < 0.98 * shots or turn > 0.005 or cell > 0.03:
        raise Failure(f"{run['converged']:.0f} of {shots} shots converged, to {turn:.4f}° and {cell:.3f} %")
    if run["pixels"] < PIXELS * shots:
        raise Failure(f"a shot has only {run['pixels'] / shots:.0f} pixels")
    bench.remark(
        f"{run['evaluations'] / run['seconds']:.0f} a second ({run['evaluations'] / whole:.0f} in the whole process); "
        f"{shots} shots of {run['pixels'] / shots:.0f} pixels and {run['evaluations'] / shots:.0f} evaluations "
        f"end {turn:.4f}° and {cell:.3f} % off; {run['peak_host_bytes'] / 1e6:.0f} MB of host memory"
    )
    return float(run["seconds"] / run["evaluations"])


def run(bench: Bench) -> None:
    baseline = Baseline("diffBragg, recorded on an H100", 56.9e-3)
    for name, model in MODELS.items():
        for setup in bench.setups if bench.wants(name) else []:
            timed = partial(seconds_for_each_evaluation, bench, setup, model)
            bench.time(name, setup, timed, baseline if setup in ("gpu", "all") else None)
