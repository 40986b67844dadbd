"""One call on eight GPUs, simulated.

Each call is recorded on one GPU, and on eight emulated ones that take turns on that card. So the cut is the real one,
and every task has its own time. Both are replayed on the same node. As in simulated.py, it runs only if
EWALD_RECORDINGS names a folder, and recordings that are there are used again.
"""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from .diffraction import FULL_IMAGE, movable_case
from .grid_sizes import Datasets, read, stacked, write
from .harness import Baseline, Bench, Failure, execute
from .simulated import NODE, Command

GPUS = 8
CALLS = {"collocate": ["collocate"], "integrate": ["integrate"], "forces": ["integrate", "--forces", "--virial"]}


def shuffled(system: Datasets) -> Datasets:
    """The matrix's blocks in a random order, as if the atoms were numbered without regard to their places."""
    starts, index = np.unique(system["blocks/offset"], return_inverse=True)
    sizes = np.diff(starts, append=len(system["blocks/pab"]))
    order = np.random.default_rng(1).permutation(len(starts))
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    return {**system, "blocks/offset": starts[index]}


SYSTEMS: dict[str, Callable[[Datasets], Datasets]] = {
    "64 waters": lambda system: system,
    "640 waters": stacked,
    "640 shuffled": lambda system: shuffled(stacked(system)),
}


def record(bench: Bench, command: Command, traces: list[Path]) -> None:
    emulation = [f"LD_PRELOAD={bench.programs / '../lib/libewald_emulated_gpus.so'}", "EWALD_EMULATED_TURNS=1"]
    outputs = [bench.scratch / "one.h5", bench.scratch / "eight.h5"]
    for gpus, output in zip((1, GPUS), outputs, strict=True):
        execute(
            *("env", *(emulation if gpus > 1 else []), f"EWALD_EMULATED_GPUS={gpus}"),
            *(bench.programs / command[0], *command[1:], *bench.extra_options, "--reproducible", "--quiet"),
            *("--cpus", "0", "--gpus", str(gpus), "--repeat", "6", "-o", output, "--overwrite"),
            *("--trace", output.with_suffix(".json")),
        )
    one, eight = (read(output) for output in outputs)
    if different := [name for name in one if not np.array_equal(one[name], eight[name])]:
        raise Failure(f"{', '.join(different)}: {GPUS} GPUs give other bits than one")
    for output, trace in zip(outputs, traces, strict=True):
        trace.write_bytes(output.with_suffix(".json").read_bytes())


def most_bytes_of_a_gpu(trace: Path) -> int:
    """Of all buffers that its tasks use in the last run, as if none were freed early."""
    recording = json.loads(trace.read_text())
    buffers: dict[int, dict[int, int]] = defaultdict(dict)
    for event in recording["traceEvents"]:
        if event.get("cat") == "task" and event["ts"] >= 1e6 * recording["runs"][-1]["start"]:
            buffers[event["tid"]] |= {buffer["id"]: buffer["bytes"] for buffer in event["args"]["buffers"]}
    return max(sum(sizes.values()) for sizes in buffers.values())


def replay(bench: Bench, trace: Path, gpus: int) -> float:
    table = bench.scratch / "simulated.csv"
    execute(bench.programs / "ewald-tune", "simulate", trace, "--node", NODE, "--gpus", str(gpus), "--csv", table)
    return float(next(csv.DictReader(table.read_text().splitlines()))["simulated_seconds"])


def predict(bench: Bench, name: str, traces: list[Path]) -> None:
    alone = replay(bench, traces[0], 1)

    def on_all() -> float:
        seconds = replay(bench, traces[1], GPUS)
        held = [most_bytes_of_a_gpu(trace) for trace in traces]
        bench.remark(f"simulated efficiency {alone / (GPUS * seconds):.0%}")
        bench.remark(f"a GPU holds at most {held[1] / 1e6:.0f} MB, {held[1] / held[0]:.0%} of what a single one does")
        return seconds

    bench.time(name, "gpu", on_all, Baseline("simulated on one GPU", alone))


def run(bench: Bench) -> None:
    if "EWALD_RECORDINGS" not in os.environ:
        return
    folder = Path(os.environ["EWALD_RECORDINGS"])
    folder.mkdir(parents=True, exist_ok=True)

    @cache
    def input_of(system: str) -> Path:
        usual = read(bench.shared / "grid/bench/h2o64_tzv2p/input.h5")
        return write(bench.scratch / f"{system}.h5", SYSTEMS[system](usual))

    def grid_call(system: str, call: str) -> Command:
        return ["ewald-grid", *CALLS[call], input_of(system)]

    def long_shot() -> Command:
        case = movable_case(bench.shared / "diffraction/bench" / FULL_IMAGE.name)
        (bench.scratch / "long.toml").write_text(re.sub(r"blocks = \d+", "blocks = 400", case))
        return ["ewald-simulate", bench.scratch / "long.toml"]

    workloads: dict[str, Callable[[], Command]] = {
        f"{system}, {call}": partial(grid_call, system, call) for system in SYSTEMS for call in CALLS
    }
    for workload, command in {**workloads, "a with 400 blocks": long_shot}.items():
        name = f"simulated/one call, {workload}"
        traces = [folder / f"{re.sub(r'[ ,]+', '_', workload)}_on_{gpus}.json" for gpus in (1, GPUS)]
        if not bench.wants(name, None if traces[1].exists() else bench.shared):
            continue
        if not traces[1].exists() and "gpu" in bench.setups:
            record(bench, command(), traces)
        if traces[1].exists() and (bench.programs / "../libexec/ewald-replay").exists():
            predict(bench, name, traces)
        else:
            print(f"{name}: " + ("recorded; replaying needs scripts/build-replay" if traces[1].exists() else "no GPU"))
