"""Simulated rotation sweeps of 1orc's cell with random intensities, from NXmx frames to a merged MTZ file."""

import os
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from .bragg import cpu_seconds
from .harness import Baseline, Bench, Failure, execute

CELL, GROUP, D_MIN = "34.77,39.17,48.31,90,90,90", "P212121", 1.5
TO_TABLE = """
import gemmi, numpy
mtz = gemmi.read_mtz_file('merged.mtz')
columns = [mtz.column_with_label(label).array for label in ('H', 'K', 'L', 'IMEAN', 'IMEAN')]
numpy.savetxt('merged.csv', numpy.column_stack(columns), delimiter=',', header='h,k,l,unused,intensity')
"""


def write_master(path: Path, frames: int, step: float, side: int) -> None:
    with h5py.File(path, "w") as file:
        detector, axes = "/entry/instrument/detector", "/entry/sample/transformations"

        def group(name: str, kind: str, **fields: object) -> None:
            file.require_group(name).attrs["NX_class"] = kind
            file[name].update(fields)

        def field(name: str, value: object, units: str, vector: tuple[int, ...] = (), depends_on: str = ".") -> None:
            file[name] = value
            file[name].attrs["units"] = units
            if vector:
                kind = "rotation" if units == "deg" else "translation"
                file[name].attrs.update(vector=np.array(vector, float), depends_on=depends_on, transformation_type=kind)

        group(
            "/entry",
            "NXentry",
            definition="NXmx",
            start_time="2000-01-01T00:00:00Z",
            end_time_estimated="2000-01-01T00:01:00Z",
        )
        group("/entry/data", "NXdata", data=h5py.ExternalLink("pixels.h5", "data"))
        group("/entry/source", "NXsource")
        group("/entry/instrument", "NXinstrument")
        group("/entry/instrument/beam", "NXbeam")
        group("/entry/sample", "NXsample", depends_on=f"{axes}/omega")
        group(axes, "NXtransformations")
        group(
            detector,
            "NXdetector",
            sensor_material="CdTe",
            saturation_value=60000,
            underload_value=0,
            depends_on=f"{detector}/axes/z",
        )
        group(f"{detector}/axes", "NXtransformations")
        group(f"{detector}/module", "NXdetector_module", data_origin=[0, 0], data_size=[side, side])
        for name in ("source", "instrument", "sample"):
            file[f"/entry/{name}/name"] = "simulation"
        field("/entry/instrument/beam/incident_wavelength", 1.0, "angstrom")
        field(f"{detector}/sensor_thickness", 1.0, "mm")  # DIALS needs one. CdTe stops all within 0.1 pixel.
        field(f"{axes}/omega", step * np.arange(frames), "deg", (-1, 0, 0))
        field(f"{detector}/axes/z", [90.3], "mm", (0, 0, 1))  # A header is a little off.
        field(f"{detector}/module/module_offset", 1.0, "mm", (76, 77, 0), f"{detector}/axes/z")
        for name, vector in (("fast", (-1, 0, 0)), ("slow", (0, -1, 0))):
            field(
                f"{detector}/module/{name}_pixel_direction",
                153.6 / side,
                "mm",
                vector,
                f"{detector}/module/module_offset",
            )


def errors(folder: Path) -> tuple[float, float]:
    """The merge's R against the truth once an overall scale and B are removed: of all, and of the outer tenth."""
    truth = {tuple(row[:3]): row[3:] for row in np.loadtxt(folder / "truth.csv", delimiter=",")}
    merged = np.loadtxt(folder / "merged.csv", delimiter=",", skiprows=1)
    d, expected, value = np.array([(*truth[key], row[4]) for row in merged if (key := tuple(row[:3])) in truth]).T
    if len(d) < 0.97 * len(truth):
        raise Failure(f"only {len(d)} of {len(truth)} reflections were merged")
    strong = (expected > 50) & (value > 0)
    line = np.polyfit(d[strong] ** -2, np.log(value[strong] / expected[strong]), 1)
    miss, outer = abs(value / np.exp(np.polyval(line, d**-2)) - expected), d < np.quantile(d, 0.1)
    return miss.sum() / expected.sum(), miss[outer].sum() / expected[outer].sum()


def time_dials(folder: Path, programs: Path) -> float:
    """CPU seconds on one core, start-up included."""
    prefix = ("env", "-C", str(folder), "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1")
    commands = [
        "dials.import master.nxs",
        "dials.find_spots imported.expt nproc=1",
        f"dials.index imported.expt strong.refl unit_cell={CELL} space_group={GROUP}",
        "dials.refine indexed.expt indexed.refl",
        f"dials.integrate refined.expt refined.refl prediction.d_min={D_MIN} nproc=1",
        "dials.scale integrated.expt integrated.refl output.html=None",
        "dials.merge scaled.expt scaled.refl truncate=False output.html=None",
    ]
    seconds = sum(cpu_seconds(*prefix, programs / words[0], *words[1:]) for words in map(str.split, commands))
    execute(*prefix, programs / "python", "-c", TO_TABLE)
    print("  DIALS: R against the truth {:.4f}, and {:.4f} in the outer shell".format(*errors(folder)))
    return seconds


def time_ewald(bench: Bench, setup: str, folder: Path) -> float:
    start = time.perf_counter()
    known = ("--cell", CELL, "--space-group", GROUP, "--d-min", str(D_MIN))
    first = bench.drive(setup, 1, "ewald-integrate", folder / "master.nxs", *known, "-o", folder / "sweep.h5")
    second = bench.drive(
        setup, 1, "ewald-merge", folder / "sweep.h5", "--mtz", folder / "ewald.mtz", "--csv", folder / "merged.csv"
    )
    seconds = time.perf_counter() - start
    overall, outer = errors(folder)
    print(f"  Ewald: R against the truth {overall:.4f}, and {outer:.4f} in the outer shell")
    print(f"  in the graphs: {first['seconds']:.2f} s to integrate, {second['seconds']:.2f} s to merge")
    if not overall < 0.05:
        raise Failure(f"the merge's R against the truth is {overall:.4f}")
    return seconds


def run(bench: Bench) -> None:
    programs = Path(os.environ["EWALD_CACHE"]) / "dials-3.26/bin"
    for frames, step, side, setups in ((900, 0.2, 1024, ("core",)), (3600, 0.1, 2048, ("gpu", "all"))):
        name, folder = f"bragg/sweep_{frames}_whole_process", bench.scratch / f"sweep_{frames}"
        if not (set(setups) & set(bench.setups) and bench.wants(name)):
            continue
        folder.mkdir()
        sizes = (f"--frames={frames}", f"--step={step}", f"--side={side}")
        execute(bench.programs / "bench-sweep", folder / "pixels.h5", folder / "truth.csv", *sizes)
        write_master(folder / "master.nxs", frames, step, side)
        baseline = None
        if "core" in setups and programs.exists():
            baseline = Baseline("DIALS on one core, timed in this run", time_dials(folder, programs))
        for setup in [setup for setup in bench.setups if setup in setups]:
            bench.time(name, setup, partial(time_ewald, bench, setup, folder), baseline)
        (folder / "pixels.h5").unlink()
