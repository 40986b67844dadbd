"""Records the streams on one GPU, and predicts them on eight with SimGrid.

It runs only if EWALD_RECORDINGS names a folder. Recordings that are there are used again, so a machine with a GPU can
make them and one with ewald-replay can replay them.
"""

import csv
import json
import os
from collections.abc import Callable
from pathlib import Path

from .bragg import HITS, STREAM_LENGTH, Thaumatin
from .diffraction import SCALE_GRADIENT, write_stream
from .grid import CALLS
from .harness import Baseline, Bench, execute

NODE = Path(__file__).resolve().parents[2] / "docs/examples/eight_h100.json"
Command = list[str | Path]


def shots(bench: Bench) -> Command:
    return [
        "ewald-simulate",
        *write_stream(bench.shared / "diffraction/bench" / SCALE_GRADIENT.name, bench.scratch / "s"),
    ]


def frames(bench: Bench, work: str) -> Command:
    data = Thaumatin(bench)
    folder, crystals = data.repeated(HITS, STREAM_LENGTH)
    return ["ewald-integrate", folder, *data.options(work, crystals if work == "given" else None)]


def grid_call(bench: Bench, call: str) -> Command:
    return [
        "ewald-grid",
        *CALLS[call][0],
        bench.shared / "grid/bench/h2o64_tzv2p/input.h5",
        "-o",
        bench.scratch / "o.h5",
    ]


def record(bench: Bench, command: Command, trace: Path) -> None:
    """The measured time is from a run of its own, without a trace."""
    driver, repeat = str(command[0]), 12 if command[0] == "ewald-grid" else 3
    trace.with_suffix(".stats").write_text(json.dumps(bench.drive("gpu", repeat, driver, *command[1:])))
    bench.drive("gpu", repeat, driver, *command[1:], "--trace", trace)


def predict(bench: Bench, name: str, trace: Path) -> None:
    measured = Baseline("measured on one GPU", json.loads(trace.with_suffix(".stats").read_text())["seconds"])
    table = bench.scratch / "simulated.csv"

    def own_node() -> float:
        execute(bench.programs / "ewald-tune", "simulate", trace, "--csv", table)
        return float(next(csv.DictReader(table.read_text().splitlines()))["simulated_seconds"])

    if bench.time(name, "gpu", own_node, measured) is not None:
        on_node = (bench.programs / "ewald-tune", "simulate", trace, "--node", NODE, "--gpus", "1,8")
        print(execute(*on_node))
        if trace.stem.startswith(("shots", "frames")):
            print(execute(*on_node, "--rank-per-gpu"))


def run(bench: Bench) -> None:
    if "EWALD_RECORDINGS" not in os.environ:
        return
    folder = Path(os.environ["EWALD_RECORDINGS"])
    folder.mkdir(parents=True, exist_ok=True)
    workloads: dict[str, Callable[[], Command]] = {
        "shots": lambda: shots(bench),
        "frames_given": lambda: frames(bench, "given"),
        "frames_indexing": lambda: frames(bench, "indexing"),
    }
    for workload, command in workloads.items():
        name, trace = f"simulated/{workload}", folder / f"{workload}.json"
        if not bench.wants(name, None if trace.exists() else bench.shared):
            continue
        if not trace.exists() and "gpu" in bench.setups:
            record(bench, command(), trace)
        if trace.exists() and (bench.programs / "../libexec/ewald-replay").exists():
            predict(bench, name, trace)
        else:
            print(f"{name}: " + ("recorded; replaying needs scripts/build-replay" if trace.exists() else "no GPU"))
