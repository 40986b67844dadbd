"""The workloads a and b, each with one ordinary change that takes it to another kernel."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

from .diffraction import movable_case
from .harness import Bench

BRIGHT_SAMPLES, RANDOM_SAMPLES = 32, 480
ANGSTROM_ELECTRONVOLTS = 12398.419843320026
REPEATS = {"core": 2, "cores": 4, "gpu": 12, "all": 12}
DIFFUSE = "\n[diffuse]\ngamma_A = [120.0, 90.0, 150.0]\nsigma_A = [0.4, 0.5, 0.35]\n"  # That of d, without a stencil.


def with_key(text: str, table: str, key: str, value: str) -> str:
    without = re.sub(rf"^{key} = (\[[^]]*\]|.*)\n", "", text, flags=re.MULTILINE)
    return without.replace(f"[{table}]\n", f"[{table}]\n{key} = {value}\n")


def square(text: str) -> str:
    return with_key(text, "crystal", "shape", '"square"')


def large_cell(text: str) -> str:
    text = with_key(text, "crystal", "unit_cell", "[300.0, 300.0, 300.0, 90.0, 90.0, 90.0]")
    return with_key(with_key(text, "crystal", "ncells", "8"), "structure_factors", "default_value", "100")


def square_refinement(text: str) -> str:
    parameters = '["misset_x", "misset_y", "misset_z", "cell_ab", "cell_c"]'
    return with_key(square(text), "derivatives", "parameters", parameters)


VARIANTS: list[tuple[str, str, Callable[[str], str]]] = [
    ("a_full_image", "a, square", square),
    ("a_full_image", "a, diffuse", lambda text: text + DIFFUSE),
    ("a_full_image", "a, 5 cells", lambda text: with_key(text, "crystal", "ncells", "5")),
    ("a_full_image", "a, large cell", large_cell),
    ("a_full_image", "a, means", lambda text: text + "\n[output]\nmeans = true\n"),
    ("b_refinement", "b, curvatures", lambda text: with_key(text, "derivatives", "curvatures", "true")),
    ("b_refinement", "b, square", square_refinement),
    ("b_refinement", "b, diffuse", lambda text: text + DIFFUSE),
]


def addresses(folder: Path, shape: tuple[int, ...], places: list[int]) -> list[tuple[int, ...]]:
    """The panel, fast and slow of these places in a result's image."""
    if len(shape) == 3:
        return [(panel, fast, slow) for panel, slow, fast in np.transpose(np.unravel_index(places, shape))]
    boxes = np.loadtxt(folder / "shoeboxes.txt", dtype=int, skiprows=1)
    listed = [(p, f + i, s + j) for p, f, s, width, height in boxes for j in range(height) for i in range(width)]
    return [listed[place] for place in places]


def write_expected(bench: Bench, folder: Path, text: str, result: Path, expected: Path) -> None:
    """Sums the result's brightest pixels and a random sample again, one step at a time and with jets for derivatives.

    Only that path takes a wavelength_scale under 0.01, and a power of two leaves the wavelengths as they were.
    """
    with h5py.File(result) as file:
        image = file["image"][()]
    brightest = np.argpartition(image.ravel(), -BRIGHT_SAMPLES)[-BRIGHT_SAMPLES:]
    places = [*brightest, *np.random.default_rng(1).integers(image.size, size=RANDOM_SAMPLES)]
    pixels, spectrum, case = (bench.scratch / name for name in ("pixels.txt", "spectrum.txt", "stepwise.toml"))
    np.savetxt(pixels, addresses(folder, image.shape, places), fmt="%d", header="panel fast slow", comments="")
    energies, weights = np.loadtxt(folder / "spectrum.txt", skiprows=1).T
    sources = np.column_stack([128 * (ANGSTROM_ELECTRONVOLTS / energies), weights])
    np.savetxt(spectrum, sources, header="wavelength_A weight", comments="")
    text = with_key(with_key(text, "beam", "spectrum", f"'{spectrum}'"), "beam", "wavelength_scale", str(1 / 128))
    case.write_text(re.sub(r"\[pixels\]\n.*\n", "", text) + f"\n[pixels]\nlist = '{pixels}'\n")
    bench.drive("core", 1, "ewald-simulate", case, "-o", expected)
    with h5py.File(expected, "r+") as file:
        file["sample_index"] = places


def run_variant(bench: Bench, folder: Path, name: str, text: str) -> None:
    case, output, expected = (bench.scratch / file for file in ("variant.toml", "out.h5", "stepwise.h5"))
    case.write_text(text)
    expected.unlink(missing_ok=True)

    def checked(setup: str) -> float:
        seconds: float = bench.drive(setup, REPEATS[setup], "ewald-simulate", case, "-o", output)["seconds"]
        if not expected.exists():
            write_expected(bench, folder, text, output, expected)
        bench.compare("diffraction", output, expected)
        return seconds

    for setup in bench.setups:
        bench.time(name, setup, functools.partial(checked, setup))


def run(bench: Bench) -> None:
    for workload, variant, change in VARIANTS:
        folder = bench.shared / "diffraction" / "bench" / workload
        if bench.wants(name := f"diffraction {variant}", folder):
            run_variant(bench, folder, name, change(movable_case(folder)))
