"""Placement on other nodes than the one at hand: recorded with emulated GPUs, and replayed with SimGrid.

Like `simulated`, it runs only if EWALD_RECORDINGS names a folder, and uses the recordings that are there.
"""

import csv
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .bragg_merge import write_observations
from .diffraction import FULL_IMAGE, TILTED
from .harness import Bench, execute
from .simulated import Command, grid_call, shots

SHOTS, OBSERVATIONS = 100, 16_000_000
LINKS = {"to_gpu_GB_per_s": 51.4, "from_gpu_GB_per_s": 52.4}


@dataclass(frozen=True)
class Node:
    """How a workload is recorded for it, and what the replay is told."""

    name: str
    workers: tuple[str, ...]
    variables: tuple[str, ...] = ()
    described: dict[str, object] = field(default_factory=dict)


def emulated(gpus: int, *variables: str) -> tuple[str, ...]:
    return (f"EWALD_EMULATED_GPUS={gpus}", *variables)


IN_TURNS = "EWALD_EMULATED_TURNS=1"
WORKSTATION = emulated(1, "EWALD_EMULATED_SLOWDOWNS=32")  # A 64th of the H100's single-precision rate.
GPUS_ALONE = ("--cpus", "0")
ONE_H100 = Node("one H100", GPUS_ALONE)
UNLIKE_NODES = [
    Node("cores", ("--gpus", "0")),
    Node("slow card", GPUS_ALONE, WORKSTATION),
    Node("slow card and cores", (), WORKSTATION),
    ONE_H100,
    Node("H100 and a quarter", GPUS_ALONE, emulated(2, IN_TURNS), {"gpu_shares": [1, 0.25]}),
]
LARGE_NODES = [
    ONE_H100,
    Node("eight H100s", GPUS_ALONE, emulated(8, IN_TURNS), {"cores": 128, "between_gpus_GB_per_s": 300}),
]


def image(bench: Bench, name: str) -> Command:
    return ["ewald-simulate", bench.shared / "diffraction/bench" / name / "case.toml", "-o", bench.scratch / "image.h5"]


def merge(bench: Bench) -> Command:
    write_observations(bench.scratch / "many.h5", OBSERVATIONS)
    return ["ewald-merge", bench.scratch / "many.h5", "--csv", bench.scratch / "o.csv"]


def record(bench: Bench, node: Node, command: Command, trace: Path) -> None:
    library = bench.programs / "../lib/libewald_emulated_gpus.so"
    variables = [f"LD_PRELOAD={library}", *node.variables] if node.variables else []
    repeat = "3" if command[0] == "ewald-merge" or len(command) > SHOTS else "9"
    options: Command = [*node.workers, "--repeat", repeat, "--quiet", "--trace", trace]
    options += ["--stats", trace.with_suffix(".stats")]
    execute("env", *variables, bench.programs / command[0], *command[1:], *options)


def replayed_seconds(bench: Bench, node: Node, trace: Path) -> float:
    described, table = bench.scratch / "node.json", bench.scratch / "simulated.csv"
    described.write_text(json.dumps(LINKS | node.described))
    execute(bench.programs / "ewald-tune", "simulate", trace, "--node", described, "--csv", table)
    return float(next(csv.DictReader(table.read_text().splitlines()))["simulated_seconds"])


def show(bench: Bench, name: str, node: Node, trace: Path) -> None:
    line = f"{name:22} {node.name:22}"
    if (bench.programs / "../libexec/ewald-replay").exists():
        line += f" simulated {1e3 * replayed_seconds(bench, node, trace):9.2f} ms"
    if IN_TURNS not in node.variables:
        seconds = json.loads(trace.with_suffix(".stats").read_text())["seconds"]
        line += f" {'emulated' if node.variables else 'measured'} {1e3 * seconds:9.2f} ms"
    print(line)


def run(bench: Bench) -> None:
    if "EWALD_RECORDINGS" not in os.environ:
        return
    folder = Path(os.environ["EWALD_RECORDINGS"])
    folder.mkdir(parents=True, exist_ok=True)
    workloads: dict[str, tuple[Callable[[], Command], list[Node]]] = {
        "image": (lambda: image(bench, FULL_IMAGE.name), UNLIKE_NODES),
        "thick_sensor": (lambda: image(bench, TILTED.name), UNLIKE_NODES),
        "shots": (lambda: shots(bench)[: 1 + SHOTS], UNLIKE_NODES),
        "integrate": (lambda: grid_call(bench, "integrate"), UNLIKE_NODES),
        "merge": (lambda: merge(bench), LARGE_NODES),
    }
    for workload, (make_command, nodes) in workloads.items():
        traces = [folder / f"{workload}-{node.name.replace(' ', '_')}.json" for node in nodes]
        is_recorded = all(trace.exists() for trace in traces)
        if not bench.wants(f"nodes/{workload}", None if is_recorded else bench.shared):
            continue
        command = [] if is_recorded or "gpu" not in bench.setups else make_command()
        for node, trace in zip(nodes, traces, strict=True):
            if command:
                record(bench, node, command, trace)
            if trace.exists():
                show(bench, f"nodes/{workload}", node, trace)
