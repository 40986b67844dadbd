"""ewald-pipeline from atoms to merged data, on frames of four megapixels with 20 energies and 10 mosaic blocks."""

from functools import partial
from pathlib import Path

from .harness import Bench, Failure, Statistics

EXPERIMENT = Path(__file__).parents[2] / "docs/examples/four_megapixels.toml"
FRAMES = {"core": 24, "cores": 96, "gpu": 2000, "all": 2000}
BYTES_OF_OBSERVATION = 200  # With what merging takes for it.
LEEWAY = 50e6


def checked_run(bench: Bench, setup: str, frames: int) -> Statistics:
    statistics = bench.drive(setup, 1, "ewald-pipeline", EXPERIMENT, "--frames", str(frames))
    if statistics["indexed_within_1_deg"] < 0.95 * frames or statistics["cc_truth"] < 0.98:
        raise Failure(f"{statistics['indexed_within_1_deg']} of {frames} indexed, CC {statistics['cc_truth']:.3f}")
    return statistics


def seconds_for_each_frame(bench: Bench, setup: str) -> float:
    frames = FRAMES[setup]
    whole = checked_run(bench, setup, frames)
    note = f"pipeline: {frames / whole['seconds']:.0f} frames/s on '{setup}', CC {whole['cc_truth']:.4f}"
    if setup == "gpu":
        part = checked_run(bench, setup, frames // 4)
        grown = whole["peak_host_bytes"] - part["peak_host_bytes"]
        observations = whole["observations"] - part["observations"]
        if grown > BYTES_OF_OBSERVATION * observations + LEEWAY:
            raise Failure(f"{observations:.0f} more observations took {grown / 1e6:.0f} MB more memory")
        note += f"; a quarter of the frames take {grown / 1e6:.0f} MB less, for {observations:.0f} fewer observations"
    print(note)
    return float(whole["seconds"]) / frames


def run(bench: Bench) -> None:
    name = "pipeline, for each frame of 4 megapixels"
    if bench.wants(name):
        for setup in bench.setups:
            bench.time(name, setup, partial(seconds_for_each_frame, bench, setup), None)
