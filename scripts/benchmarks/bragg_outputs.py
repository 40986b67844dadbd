"""The thaumatin stills as a user processes them: the whole process, with its outputs written."""

import json
import mmap
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from .bragg import HITS, KNOWN_CELL, STREAM_LENGTH, Thaumatin
from .harness import Bench, Failure

OUTPUTS = {"h5": {"-o": "stills.h5"}, "dials": {"--expt": "stills.expt", "--refl": "stills.refl"}}
COUNTS = {"cores": 200, "gpu": STREAM_LENGTH, "all": STREAM_LENGTH}


def refl_column(path: Path, name: str, rows: int) -> NDArray[np.float64]:
    """Its doubles follow MessagePack's header of a binary of this size."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        header = b"\xc6" + (8 * rows).to_bytes(4, "big")
        named = content.rfind(name.encode())
        start = content.find(header, named, named + 64) if named >= 0 else -1
        if start < 0:
            raise Failure(f"{path} has no column {name} of {rows} rows")
        return np.frombuffer(content[start + len(header) : start + len(header) + 8 * rows], "<f8")


def check_outputs(files: list[Path], count: int, rows: int) -> None:
    """Every copy of the four frames must have the intensities of the first."""
    if files[0].suffix == ".h5":
        with h5py.File(files[0]) as file:
            intensities, crystals = np.nan_to_num(file["observations/i_prf"][:]), len(file["crystals/frame"])
    else:
        intensities = refl_column(files[1], "intensity.prf.value", rows)
        crystals = len(json.loads(files[0].read_text())["experiment"])
    copies = count // len(HITS)
    if len(intensities) != rows or rows % copies != 0 or rows < 1000 * count or crystals < count:
        raise Failure(f"{files[0]} has {len(intensities)} of {rows} reflections, of {crystals} crystals")
    totals = intensities.reshape(copies, -1).sum(axis=1, dtype=float)
    if not (totals[0] > 0 and np.allclose(totals, totals[0], rtol=1e-3)):
        raise Failure(f"copies of the same frames have the total intensities {totals.min()} to {totals.max()}")


def checked_seconds(frames: Thaumatin, setup: str, outputs: dict[str, str], options: tuple[str, ...]) -> float:
    bench, count = frames.bench, COUNTS[setup]
    folder, _ = frames.repeated(HITS, count)
    files = [frames.folder / name for name in outputs.values()]
    named = [word for option, file in zip(outputs, files, strict=True) for word in (option, str(file))]
    known = ("--experiment", str(frames.data / "geometry.expt"), *KNOWN_CELL, "--d-min", "1.8")
    start = time.perf_counter()
    statistics = bench.drive(setup, 1, "ewald-integrate", folder, *known, *named, *options)
    seconds = time.perf_counter() - start
    check_outputs(files, count, statistics["reflections"])
    size = sum(file.stat().st_size for file in files)
    bench.remark(f"{count / statistics['seconds']:.0f} frames a second once started; {size / 1e6:.0f} MB written")
    for file in files:
        file.unlink()
    return seconds


def run(bench: Bench) -> None:
    frames = None
    for kind, outputs in OUTPUTS.items():
        for suffix, options in (("", ()), ("_no_md5", ("--no-check-md5",))):
            for setup in [setup for setup in bench.setups if setup in COUNTS]:
                name = f"bragg/stills_{COUNTS[setup]}_to_{kind}{suffix}_whole_process"
                if bench.wants(name, bench.shared / "bragg/data/thaumatin"):
                    frames = frames or Thaumatin(bench)
                    bench.time(name, setup, partial(checked_seconds, frames, setup, outputs, options))
