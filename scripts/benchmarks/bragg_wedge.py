"""Prediction of thin wedges of large cells, whose time should follow the reflections."""

import json
import math
from pathlib import Path

import numpy as np

from .harness import Baseline, Bench, Failure

D_MIN, STEP_DEG = 2.5, 0.1


def write_experiment(path: Path, edge: float, frames: int) -> None:
    """A cubic cell in no special orientation, and a detector that has every reflection."""
    turn = np.linalg.qr(np.random.default_rng(5).normal(size=(3, 3)))[0]
    axes = edge * turn * np.linalg.det(turn)
    panel = {"fast_axis": [1, 0, 0], "slow_axis": [0, -1, 0], "origin": [-150, 150, -300], "image_size": [4000, 4000]}
    models = {
        "beam": {"direction": [0, 0, 1], "wavelength": 1},
        "detector": {"panels": [panel | {"pixel_size": [0.075, 0.075], "trusted_range": [0, 65535]}]},
        "goniometer": {"rotation_axis": [1, 0, 0]},
        "scan": {"image_range": [1, frames], "oscillation": [0, STEP_DEG]},
        "crystal": {f"real_space_{name}": list(axis) for name, axis in zip("abc", axes, strict=True)}
        | {"space_group_hall_symbol": " P 1"},
    }
    lists = {kind: [model] for kind, model in models.items()}
    path.write_text(json.dumps({"__id__": "ExperimentList", "experiment": [dict.fromkeys(models, 0)], **lists}))


def predict(bench: Bench, setup: str, edge: float, frames: int) -> tuple[float, int]:
    """Seconds and reflections. Those that peak within the wedge must fill the volume that the Ewald sphere sweeps."""
    experiment, table = bench.scratch / "wedge.expt", bench.scratch / "wedge.csv"
    write_experiment(experiment, edge, frames)
    options = ("--predict-only", "--mosaicity", "0.05", "--d-min", str(D_MIN), "--csv", str(table))
    seconds = bench.drive(setup, 3, "ewald-integrate", "--experiment", experiment, *options)["seconds"]
    z = np.loadtxt(table, delimiter=",", skiprows=1, usecols=8)
    within, expected = np.sum((z >= 0) & (z < frames)), 4 / 3 * (edge / D_MIN) ** 3 * math.radians(STEP_DEG * frames)
    if not 0.95 < within / expected < 1.01:  # A few lie in the blind region about the axis.
        raise Failure(f"{within} reflections peak within the wedge, and not about {expected:.0f}")
    return seconds, len(z)


def run(bench: Bench) -> None:
    edges = [edge for edge in (300, 600) if bench.wants(f"bragg/predict_wedge_{edge}")]
    for setup in bench.setups if edges else []:
        wide_seconds, wide_count = predict(bench, setup, 300, 150)
        for edge in edges:
            seconds, count = predict(bench, setup, edge, 3)
            baseline = Baseline("as many reflections of 15° at 300 Å, in this run", wide_seconds * count / wide_count)
            bench.time(f"bragg/predict_wedge_{edge}", setup, seconds.__float__, baseline)
            bench.remark(f"{count} reflections")
