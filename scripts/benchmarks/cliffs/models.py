"""ewald-density. The unit is a point of the whole cell's grid, at a third of the resolution."""

import math
from pathlib import Path

import numpy as np

from ..harness import Failure, Statistics
from .draws import Crystal, Draw, Trial, axes_of, draw_crystal, words

POINTS = 8e6  # Of a draw of size 1, if its cell has that many at 0.5 Å.
MAX_ATOMS = 150_000
VOLUME_OF_ATOM = 35  # In Å³, with half of the crystal solvent and no hydrogen.


def write_model(path: Path, draw: Draw, crystal: Crystal, atoms: int, b_factor: float, anisotropic: bool) -> None:
    """A PDB file whose atoms lie at random in a box that has an asymmetric unit's share of the cell."""
    places = draw.arrays.random((atoms, 3)) / crystal.operations ** (1 / 3) @ axes_of(crystal.cell)
    elements = draw.arrays.choice(["C", "N", "O", "S"], atoms, p=[0.62, 0.17, 0.2, 0.01])
    factors = np.minimum(b_factor * draw.arrays.lognormal(0, 0.3, atoms), 999)
    lines = ["CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} ".format(*crystal.cell) + crystal.group]
    for i, ((x, y, z), element, b) in enumerate(zip(places.tolist(), elements.tolist(), factors.tolist(), strict=True)):
        name = f"{i % 99_999 + 1:5}  {element}   UNL A{i % 9999 + 1:4} "
        lines.append(f"HETATM{name}   {x:8.3f}{y:8.3f}{z:8.3f}  1.00{b:6.2f}           {element}")
        if anisotropic:
            tensor = (round(1e4 * b / (8 * math.pi**2) * share) for share in (1.3, 0.9, 0.8, 0.2, -0.1, 0.1))
            lines.append(f"ANISOU{name} {''.join(f'{u:7}' for u in tensor)}       {element}")
    path.write_text("\n".join([*lines, "END\n"]))


def trials(draw: Draw) -> list[Trial]:
    crystal = draw_crystal(draw)
    d_min = round(max(0.5, 3 * (crystal.volume / (draw.size * POINTS)) ** (1 / 3)), 2)
    points = crystal.volume * (3 / d_min) ** 3
    atoms = min(MAX_ATOMS, math.ceil(crystal.volume / crystal.operations / VOLUME_OF_ATOM))
    b_factor = min(8 * d_min**2, 150) * draw.decades(0.5, 2)
    anisotropic, anomalous, solvent, with_map = (draw.chance(share) for share in (0.3, 0.3, 0.4, 0.3))
    write_model(draw.folder / "model.pdb", draw, crystal, atoms, b_factor, anisotropic)
    runs = min(50, math.ceil(draw.size * POINTS / points / 2))  # A small cell is computed again, as in refinement.
    command = ["ewald-density", "model.pdb", "--d-min", str(d_min), "--mtz", "factors.mtz", "--repeat", str(runs)]
    command += ["--energy", "8048"] * anomalous + ["--solvent"] * solvent + ["--map", "density.map"] * with_map

    # Three Gaussians of about 3000 points for each atom, and an FFT for each grid. The solvent's has steps of 0.6 Å.
    solvent_points = solvent * max(points, min(crystal.volume / 0.6**3, 2e8))
    transformed = points * (1 + anomalous + with_map) + solvent_points
    operations = atoms * (3 + anomalous) * 3000 * (4 if anisotropic else 1) + transformed * math.log2(points)

    def work(_: Statistics) -> tuple[float, float]:
        reflections = 2.09 * crystal.volume / d_min**3 / crystal.operations
        if (draw.folder / "factors.mtz").stat().st_size < 0.9 * 20 * reflections:
            raise Failure(f"the MTZ file is too short for {reflections:.0f} reflections")
        return runs * points, operations / points

    features = (anisotropic and "anisotropic", anomalous and "anomalous", solvent and "solvent", with_map and "a map")
    description = words(f"{crystal} to {d_min} Å", f"{atoms} atoms", *features, runs > 1 and f"{runs} times")
    return [Trial("density", "grid point", description, command, work)]
