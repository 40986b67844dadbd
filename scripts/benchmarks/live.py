"""ewald-process --stream, with ewald-pipeline --send on loopback."""

import json
import shutil
import socket
import statistics
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .bragg_sweep import errors, simulate, timed
from .harness import SETUPS, Baseline, Bench, Failure, execute
from .pipeline import EXPERIMENT

RATE, SECONDS, SOCKETS = 3000, 60, 4
FRAMES_ON_CORES = 1000
DISTINCT_STILLS = {"core": 48, "cores": 48, "gpu": 500, "all": 500}
SLOW_RATE, SLOW_FRAMES = 10, 150
SWEEP_RATE, SWEEP_FRAMES = 200, 900
SIXTEEN_MEGAPIXELS = {
    "distance_mm": 185,
    "pixel_size_mm": 0.075,
    "size_px": [4148, 4362],
    "module_size_px": [1028, 512],
    "gap_px": 12,
    "fluence_per_um2": 3e7,  # A spot covers many more pixels than in the example, each with its background.
}


@dataclass
class Run:
    statuses: list[dict[str, Any]]
    frames: list[dict[str, Any]]
    sent_per_second: float
    peak_bytes: float

    def latencies(self, stage: str) -> list[float]:
        return [1e-3 * line["latency_ms"] for line in self.frames if line["stage"] == stage]


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"tcp://127.0.0.1:{each.getsockname()[1]}" for each in held]


def lines_of(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def stream(bench: Bench, setup: str, folder: Path, rate: float, frames: int, sockets: int) -> Run:
    """Sends the folder's frames. The results go to its `live`."""
    addresses, output = free_addresses(sockets), folder / "live"
    shutil.rmtree(output, ignore_errors=True)
    command: list[str | Path] = [bench.programs / "ewald-process", "-o", output, "--timeout", "30", "--quiet"]
    command += [*SETUPS[setup], *bench.extra_options, "--stats", folder / "received.json"]
    command += [f"--stream={address}" for address in addresses]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as receiver:
        sender: list[str | Path] = [bench.programs / "ewald-pipeline", folder / "frames.nxs", *SETUPS["core"]]
        options = ("--rate", str(rate), "--send-frames", str(frames), "--stats", folder / "sent.json")
        execute(*sender, *options, *(f"--send={address}" for address in addresses))
        messages = receiver.communicate()[1]
    if receiver.returncode != 0:
        raise Failure(f"ewald-process: status {receiver.returncode}\n{messages}")
    run = Run(
        lines_of(output / "status.jsonl"),
        lines_of(output / "frames.jsonl"),
        json.loads((folder / "sent.json").read_text())["frames_sent_per_second"],
        json.loads((folder / "received.json").read_text())["peak_host_bytes"],
    )
    if run.statuses[-1]["processed"] != frames:
        raise Failure(f"{run.statuses[-1]['processed']} of {frames} frames were processed")
    return run


def stream_stills(bench: Bench, setup: str, rate: float, frames: int, sockets: int) -> Run:
    folder = bench.scratch / f"live_stills_{DISTINCT_STILLS[setup]}"
    if not folder.exists():
        options = ("--frames", str(DISTINCT_STILLS[setup]), "--write-frames", "-o", folder)
        execute(bench.programs / "ewald-pipeline", EXPERIMENT, *options)
    run = stream(bench, setup, folder, rate, frames, sockets)
    if run.statuses[-1]["indexed"] < 0.95 * frames:
        raise Failure(f"{run.statuses[-1]['indexed']} of {frames} frames were indexed")
    shutil.rmtree(folder / "live")
    return run


def seconds_for_each_still(bench: Bench, setup: str) -> float:
    """From the first frame's arrival to the last one's result."""
    frames = RATE * SECONDS if setup in ("gpu", "all") else FRAMES_ON_CORES
    run = stream_stills(bench, setup, RATE, frames, SOCKETS)
    waited = max(status["bytes_in_memory"] for status in run.statuses)
    bench.remark(
        f"{frames} frames were sent at {run.sent_per_second:.0f} a second on {SOCKETS} sockets, and the last was"
        f" answered after {run.latencies('integrated')[-1]:.2f} s; at most {waited / 1e6:.0f} MB of them waited in"
        f" memory, of {run.peak_bytes / 1e6:.0f} MB with the final merge"
    )
    return (frames / run.sent_per_second + run.latencies("integrated")[-1]) / frames


def worst_latency(bench: Bench, setup: str) -> float:
    """Of the second half of the frames, when the lattice is known. No frame follows the last."""
    run = stream_stills(bench, setup, SLOW_RATE, SLOW_FRAMES, 1)
    steady = run.latencies("integrated")[SLOW_FRAMES // 2 :]
    spots = run.latencies("spots")
    bench.remark(
        f"the median is {1e3 * statistics.median(steady):.1f} ms, and the last frame's {1e3 * steady[-1]:.1f} ms;"
        f" before the lattice is known, spots take {1e3 * statistics.median(spots):.1f} ms, for the first frame"
        f" {1e3 * spots[0]:.0f} ms, and from the fifth on at most {1e3 * max(spots[4:]):.1f} ms"
    )
    return max(steady)


def seconds_after_sweep(bench: Bench, setup: str, folder: Path) -> float:
    run = stream(bench, setup, folder, SWEEP_RATE, SWEEP_FRAMES, 2)
    last_arrival = max(line["time"] - 1e-3 * line["latency_ms"] for line in run.frames)
    seconds = float((folder / "live/merged.mtz").stat().st_mtime - last_arrival)
    shutil.rmtree(folder / "file", ignore_errors=True)
    whole = timed(partial(bench.drive, setup, 1, "ewald-process", folder / "frames.nxs", "-o", folder / "file"), setup)
    (overall, outer), of_file = errors(folder, "live/merged.mtz"), errors(folder, "file/merged.mtz")
    bench.remark(
        f"sent at {run.sent_per_second:.0f} a second; R against the truth {overall:.4f}, outer {outer:.4f};"
        f" the file gives {of_file[0]:.4f} and {of_file[1]:.4f}, in a whole process of {whole.wall:.2f} s"
    )
    if not (overall <= 0.02 and outer <= 1.03 * of_file[1]):
        raise Failure(f"after {seconds:.2f} s, the merge is too far from the truth, or further than that of the file")
    return seconds


def run(bench: Bench) -> None:
    setups = [setup for setup in bench.setups if setup != "core"]
    for name, measure, target in (
        ("live/stills_4m_for_each_frame", seconds_for_each_still, Baseline("Jungfraujoch, as published", 1 / 2000)),
        ("live/worst_latency_at_10_hz", worst_latency, None),
    ):
        for setup in setups if bench.wants(name) else []:
            bench.time(name, setup, partial(measure, bench, setup), target)

    name, model = "live/sweep_16m_after_last_frame", bench.shared / "density/1orc.pdb"
    setups = [setup for setup in setups if setup != "cores"]
    if setups and bench.wants(name, model):
        folder = bench.scratch / "live_sweep"
        simulate(bench, model, folder, SWEEP_FRAMES, dict(SIXTEEN_MEGAPIXELS))
        for setup in setups:
            bench.time(name, setup, partial(seconds_after_sweep, bench, setup, folder))
        shutil.rmtree(folder)
