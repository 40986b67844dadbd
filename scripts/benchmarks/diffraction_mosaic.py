"""Whole frames of a Pilatus 6M, from a crystal like the refined thaumatin, whose mosaic is far wider than its peaks."""

from functools import partial

import h5py
import numpy as np

from .harness import Bench, Failure

CASE = """
[beam]
spectrum = "gaussian_spectrum.txt"
divergence_mrad = [0.6, 0.3]
[crystal]
unit_cell = [57.8, 57.8, 150.6, 90, 90, 90]
orientation_deg = [20, 35, -50]
ncells = [10, 20, 18]
d_min_A = 1.8
[structure_factors]
default_value = 100
[detector]
pixel_size_mm = 0.172
panel_size_px = [2463, 2527]
sensor_thickness_mm = 0.32
attenuation_length_mm = 0.25
[[detector.panel]]
origin_mm = [-212, 217, -300]
"""
MOSAIC = "[mosaic]\nspread_deg = [0.9, 0.9, 0.2]\n"
SWEEP = "[rotation]\nrange_deg = 0.2\n"
DERIVATIVES = '[derivatives]\nparameters = ["misset_x", "misset_y", "misset_z"]\n'
WORKLOADS = {
    "diffraction mosaic still": "",
    "diffraction mosaic still, 3 derivatives": DERIVATIVES,
    "diffraction mosaic rotation frame": SWEEP,
}


def simulate(bench: Bench, setup: str, repeat: int, text: str) -> tuple[float, float]:
    """Its seconds and its photons."""
    case, result = bench.scratch / "mosaic.toml", bench.scratch / "mosaic.h5"
    case.write_text(text)
    seconds = bench.drive(setup, repeat, "ewald-simulate", case, "-o", result)["seconds"]
    with h5py.File(result) as file:
        return seconds, float(file["image"][()].sum())


def run(bench: Bench) -> None:
    wanted = [name for name in WORKLOADS if bench.wants(name)]
    if not wanted:
        return
    deviates = np.linspace(-4, 4, 41)
    lines = np.column_stack([0.9686 * (1 + 1.4e-3 * deviates), np.exp(-(deviates**2) / 2)])
    np.savetxt(bench.scratch / "gaussian_spectrum.txt", lines, header="wavelength_A weight", comments="")
    # Thousands of equal reflections add up to what the crystal's cells scatter, whatever their shape. So do the broad
    # peaks of as many cells in small domains, which take another path.
    small_domains = CASE.replace("ncells = [10, 20, 18]", f"ncells = 3\nscale = {10 * 20 * 18 / 3**3}")
    expected = simulate(bench, bench.setups[-1], 1, small_domains)[1]

    def checked(setup: str, tables: str) -> float:
        seconds, photons = simulate(bench, setup, 4, CASE + MOSAIC + tables)
        bench.remark(f"{photons / expected:.3f} of the photons of small domains")
        if abs(photons / expected - 1) > 0.03:
            raise Failure("the frame has the wrong number of photons")
        return seconds

    for name in wanted:
        for setup in bench.setups:
            bench.time(name, setup, partial(checked, setup, WORKLOADS[name]))
