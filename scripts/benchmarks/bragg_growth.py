"""How time and memory grow at ten times the usual frames, pixels and rows."""

import time
from pathlib import Path

import h5py
import numpy as np

from .bragg_merge import check_merged, write_observations
from .harness import Baseline, Bench, Failure


def write_frames(path: Path, frames: int, side: int) -> int:
    """Bright squares on a Poisson background. Returns how many there are in all."""
    image = np.random.default_rng(3).poisson(1, (side, side)).astype(np.uint8)
    places = np.arange(30, side - 30, 97)
    for offset in np.ndindex(2, 2):
        image[np.ix_(places + offset[0], places + offset[1])] = 200
    with h5py.File(path.with_suffix(".frame"), "w") as file:
        file["data"] = image[None]
    with h5py.File(path, "w") as file:
        file["entry/instrument/beam/incident_wavelength"] = 1.0
        geometry = {"x_pixel_size": 1e-4, "detector_distance": 0.3, "beam_center_x": 9, "beam_center_y": 9}
        file.require_group("entry/instrument/detector").update(geometry)
        for number in range(1, frames + 1):
            file[f"entry/data/data_{number:06}"] = h5py.ExternalLink(path.with_suffix(".frame").name, "data")
    return frames * len(places) ** 2


def write_table(path: Path, rows: int) -> None:
    write_observations(path.with_suffix(".h5"), rows)
    with h5py.File(path.with_suffix(".h5")) as file:
        names = ["i_prf", "sigma_prf", "background", "rlp", "partiality", "dpsi"]
        frames = np.repeat(file["crystals/frame"], file["crystals/observations"])
        table = np.column_stack([frames, file["observations/hkl"], *(file["observations"][name] for name in names)])
    np.savetxt(path, table[:rows], "%.6g", ",", header=",".join(["frame,h,k,l", *names]), comments="")


def measure(bench: Bench, kind: str, factor: int) -> tuple[float, float]:
    """The whole process's seconds and peak bytes on one core."""
    source, output = bench.scratch / ("growth.csv" if kind == "rows" else "growth.h5"), bench.scratch / f"{kind}.csv"
    if kind == "rows":
        write_table(source, 200_000 * factor)
        cell = ("--cell", "57.8,57.8,150.6,90,90,90", "--space-group", "P41212")
        start = time.perf_counter()
        statistics = bench.drive("core", 1, "ewald-merge", source, *cell, "--csv", output)
        seconds = time.perf_counter() - start
        check_merged(output, 0.9)
        return seconds, statistics["peak_host_bytes"]
    spots = write_frames(source, *((50 * factor, 2000) if kind == "frames" else (10, int(2000 * factor**0.5))))
    start = time.perf_counter()
    statistics = bench.drive("core", 1, "ewald-integrate", source, "--spots", output)
    if statistics["spots"] != spots:
        raise Failure(f"found {statistics['spots']} of {spots} spots")
    return time.perf_counter() - start, statistics["peak_host_bytes"]


def run(bench: Bench) -> None:
    for kind in ("frames", "pixels", "rows"):
        name = f"bragg/growth_{kind}"
        if "core" in bench.setups and bench.wants(name):
            (usual, usual_bytes), (tenfold, tenfold_bytes) = measure(bench, kind, 1), measure(bench, kind, 10)
            bench.time(
                name, "core", tenfold.__float__, Baseline("ten times the usual size's time, in this run", 10 * usual)
            )
            bench.remark(f"{tenfold_bytes / usual_bytes:.1f} times the memory")
