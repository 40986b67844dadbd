"""A call from Python beside the same call from C++. The target is at most 10 % or 50 µs more."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from .harness import SETUPS, Baseline, Bench, Failure

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"
ROUNDS = 3  # The two take turns, and each counts with its best.

SHOT = """
beam = {{wavelength_A = 1.3}}
crystal = {{unit_cell = [60, 60, 40, 90, 90, 90], orientation_deg = [4, -3, 12], ncells = 10}}
structure_factors = {{default_value = 100}}
[detector]
pixel_size_mm = 0.1
oversample = 1
panel_size_px = [{edge}, {edge}]
panel = [{{origin_mm = [-{half}, {half}, -100]}}]
"""

TIMER = """
import json, statistics, sys, time, numpy, ewald
options, setup, call, repeat, output = json.loads(sys.argv[1])
ewald.configure(**options)
exec(setup)
work, seconds = eval("lambda: " + call), []
for _ in range(repeat):
    start = time.perf_counter()
    result = work()
    seconds.append(time.perf_counter() - start)
numpy.save(output, result)
print(statistics.median(seconds[1:]))
"""


def from_python(bench: Bench, setup: str, preparation: str, call: str, repeat: int) -> float:
    flags = SETUPS[setup]
    options = {flag.lstrip("-"): int(value) for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    python = Path(os.environ["EWALD_CACHE"]) / "python-1/bin/python"
    job = json.dumps([options, preparation, call, repeat, str(bench.scratch / "result.npy")])
    result = subprocess.run(
        [python if python.exists() else "python3", "-c", TIMER, job],
        env={**os.environ, "PYTHONPATH": str(bench.programs.parent / "python")},
        check=False,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        raise Failure(result.stderr)
    return float(result.stdout)


def checked(bench: Bench, seconds: float, native: float, expected: NDArray[np.float64]) -> float:
    if not np.allclose(np.load(bench.scratch / "result.npy"), expected, rtol=1e-6, atol=1e-6 * abs(expected).max()):
        raise Failure("Python's result differs from the program's")
    verdict = "within" if seconds - native <= max(0.1 * native, 50e-6) else "OVER"
    bench.remark(f"{1e6 * (seconds - native):+.0f} µs, {100 * (seconds / native - 1):+.1f} %: {verdict} the target")
    return seconds


def compare(bench: Bench, name: str, preparation: str, call: str, repeat: int, *command: str | Path) -> None:
    """The program's last argument is its output."""
    for setup in bench.setups:
        native = python = np.inf
        for _ in range(ROUNDS):
            native = min(native, bench.drive(setup, repeat, str(command[0]), *command[1:])["seconds"])
            python = min(python, from_python(bench, setup, preparation, call, repeat))
        if Path(command[-1]).suffix == ".h5":
            with h5py.File(command[-1]) as file:
                expected = file["image" if "image" in file else "grid/0"][()]
        else:
            expected = np.loadtxt(command[-1], delimiter=",", skiprows=1)[:, 3]
        baseline = Baseline("the same call from C++, in this run", native)
        bench.time(name, setup, partial(checked, bench, python, native, expected), baseline)


def run(bench: Bench) -> None:
    package = bench.programs.parent / "python/ewald"
    for edge, repeat in ((16, 2000), (2048, 10)):
        if bench.wants(name := f"python shot of {edge} x {edge} pixels", package):
            case = bench.scratch / "case.toml"
            case.write_text(SHOT.format(edge=edge, half=0.05 * edge))
            command = "ewald-simulate", case, "-o", bench.scratch / "image.h5"
            compare(bench, name, f"shot = ewald.Shot({str(case)!r})", "ewald.simulate(shot).image", repeat, *command)
    model = EXAMPLES / "helices.pdb"
    for d_min, repeat in ((8, 100), (1.5, 20)):
        if bench.wants(name := f"python structure factors to {d_min} Å", package):
            call = f"ewald.structure_factors(atoms, {d_min}).table['plus'].real"
            program = "ewald-density", model, "--d-min", str(d_min), "--csv", bench.scratch / "factors.csv"
            compare(bench, name, f"atoms = ewald.read_model({str(model)!r})", call, repeat, *program)
    for folder, repeat in (("cases/water_ortho", 200), ("bench/h2o64_tzv2p", 4)):
        tasks = bench.shared / "grid" / folder / "input.h5"
        if bench.wants(name := f"python collocation of {tasks.parent.name}", tasks) and package.exists():
            with h5py.File(tasks) as file:
                np.save(pab := bench.scratch / "pab.npy", file["blocks/pab"][()])
            reading = f"import ewald.grid; tasks = ewald.grid.TaskList.from_file({str(tasks)!r})"
            collocation = "ewald-grid", "collocate", tasks, "-o", bench.scratch / "grids.h5"
            preparation = f"{reading}; pab = numpy.load({str(pab)!r})"
            compare(bench, name, preparation, "tasks.collocate(pab)[0]", repeat, *collocation)
