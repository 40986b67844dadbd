"""The thaumatin stills with a wavelength and a distance of their own for each frame, as at a free-electron laser."""

import copy
import json
import random
from functools import partial
from pathlib import Path

from .bragg import HITS, Thaumatin
from .harness import Baseline, Bench, Failure

COUNTS = {"core": 100, "all": 1000}
WAVELENGTH_SHARE, DISTANCE_MM = 0.001, 0.5  # Either way.


def vary(steady: Path) -> Path:
    experiments, generator = json.loads(steady.read_text()), random.Random(21)
    beam, detector = experiments["beam"].pop(), experiments["detector"].pop()
    for i, experiment in enumerate(experiments["experiment"]):
        share = generator.uniform(-WAVELENGTH_SHARE, WAVELENGTH_SHARE)
        experiments["beam"].append(beam | {"wavelength": beam["wavelength"] * (1 + share)})
        experiments["detector"].append(copy.deepcopy(detector))
        experiments["detector"][i]["panels"][0]["origin"][2] += generator.uniform(-DISTANCE_MM, DISTANCE_MM)
        experiment["beam"] = experiment["detector"] = i
    varying = steady.with_name("varying.expt")
    varying.write_text(json.dumps(experiments))
    return varying


def checked_seconds(frames: Thaumatin, setup: str, options: tuple[str, ...]) -> tuple[float, float]:
    """For a frame, steady and varying: first runs, so that making the tables counts. On a core, the best of three."""
    count = COUNTS[setup]
    folder, steady = frames.repeated(HITS, count)
    drive = partial(frames.bench.drive, setup, 1, "ewald-integrate", folder, *options)
    lists = (steady, vary(steady))
    runs = [
        drive(*frames.options("given", experiments))
        for _ in range(3 if setup == "core" else 1)
        for experiments in lists
    ]
    for key in ("spots", "reflections"):
        if abs(runs[1][key] / runs[0][key] - 1) > 0.02:
            raise Failure(f"the varying frames have {runs[1][key]} {key}, and the steady ones {runs[0][key]}")
    seconds = [statistics["seconds"] / count for statistics in runs]
    return min(seconds[::2]), min(seconds[1::2])


def run(bench: Bench) -> None:
    for name, options in (("bragg/frame_varying", ()), ("bragg/frame_varying_mask_ice", ("--mask-ice",))):
        setups = [setup for setup in bench.setups if setup in COUNTS]
        if not (setups and bench.wants(name, bench.shared / "bragg/data/thaumatin")):
            continue
        frames = Thaumatin(bench)
        for setup in setups:
            steady, varying = checked_seconds(frames, setup, options)
            bench.time(name, setup, varying.__float__, Baseline("the same in one geometry, in this run", steady))
