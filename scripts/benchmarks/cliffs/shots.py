"""ewald-simulate. A step is one subpixel, layer, source, spindle angle and mosaic block.

Fringes and haloes reach every step, which is their unit. Gaussian peaks are mostly dark, so they are a family of their
own, whose unit is a step within e^-70 of a peak, or a value in the result.
"""

import json
import math
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np

from ..harness import Failure, Statistics
from .draws import Draw, Trial, draw_crystal, words

OPERATIONS = 3e9  # Of a draw, for each core's worth of speed.
MAX_SHOTS = 200
RADIUS = math.sqrt(70 * 0.63 / 2)  # Of a Gaussian peak, in indices times the number of cells.
# In multiply-adds, or what takes as long.
GAUSSIAN, FRINGES, HALO = 12, 74, 7  # For a step.
ATOM = 50  # Its phase and B factor, for a ray and source.
RAY, LOOK = 60, 40  # A ray's direction and factors; the place of its nearest reflection, for one orientation.
STORED_VALUE = 60
PARAMETERS = {
    "orientation": ["misset_x", "misset_y", "misset_z"],
    "cell": ["cell_a", "cell_b", "cell_c", "cell_beta"],
    "panels": ["panel_x", "panel_y", "panel_z", "panel_rot_normal", "panel_rot_fast", "panel_rot_slow"],
    "wavelength": ["wavelength_offset", "wavelength_scale"],
}
# The haloes that differ: with axes along the cell's edges, and where the cell is free to become oblique.
DISTINCT_HALOES = {"1": (1, 1), "121": (2, 2), "222": (1, 2), "422": (2, 8), "622": (3, 12), "432": (6, 24)}
WITHOUT_CURVATURE = ("panel", "wavelength", "anomalous", "diffuse")


@dataclass
class Case:
    draw: Draw
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str | bool] = field(default_factory=list)

    def table(self, name: str, **keys: Any) -> None:
        self.tables.setdefault(name, {}).update(keys)

    def side_file(self, name: str, header: str, rows: Any, form: str = "%.8g") -> str:
        np.savetxt(self.draw.folder / name, rows, fmt=form, header=header, comments="")
        return name

    def write(self, name: str, panels: list[dict[str, Any]]) -> str:
        tables = [*self.tables.items(), *(("[detector.panel]", panel) for panel in panels)]
        text = "".join(f"[{t}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()) for t, keys in tables)
        (self.draw.folder / name).write_text(text)
        return name


def add_beam(case: Case, wavelength: float) -> tuple[int, int, float]:
    """Returns the number of lines, that of their directions, and their relative range."""
    draw = case.draw
    lines, directions = draw.choice([(1, 1), (7, 1), (40, 1), (200, 1), (1, 12), (10, 9)])
    bandwidth = draw.choice([2e-4, 3e-3, 3e-3, 3e-2]) if lines > 1 else 0
    tilts = draw.arrays.normal(0, draw.decades(1e-4, 1.5e-3), (directions, 2)) * (directions > 1)
    rows = [
        (wavelength * (1 + bandwidth * x), math.exp(-2 * x * x) * draw.arrays.exponential(), *tilt, -1, -7, 4, 1, 0)
        for x in np.linspace(-1, 1, lines)
        for tilt in tilts
    ]
    header = "wavelength_A weight dir_x dir_y dir_z fp fdp dfp_1 dfdp_1"
    case.table("beam", spectrum=case.side_file("spectrum.txt", header, rows))
    case.notes += [lines > 1 and f"{lines} lines in ±{bandwidth:.2%}", directions > 1 and f"{directions} directions"]
    return lines, directions, 2 * bandwidth


def add_orientations(case: Case) -> tuple[int, int, float]:
    """Returns the number of blocks, that of spindle angles, and the largest turn of a block in radians."""
    draw = case.draw
    blocks, angles, spread = draw.choice([1, 4, 12, 50]), draw.choice([1, 1, 1, 10]), 0.0
    if blocks > 1:
        case.table("mosaic", spread_deg=(spread := draw.decades(0.005, 0.5)), blocks=blocks)
        case.notes.append(f"{blocks} blocks of {spread:.2g}°")
    if angles > 1:
        case.table("rotation", range_deg=draw.decades(0.1, 1), steps=angles)
        case.notes.append(f"{angles} angles")
    return blocks, angles, math.radians(2 * spread)


def add_structure_factors(case: Case) -> int:
    """Returns the number of heavy atoms."""
    draw = case.draw
    atoms = draw.choice([2, 8, 24]) if draw.number % 5 == 0 else 0
    hkl = np.mgrid[-10:11, -10:11, -10:11].reshape(3, -1).T
    rows = np.column_stack([hkl, draw.arrays.rayleigh(100, len(hkl)), draw.arrays.uniform(0, 360, len(hkl))])
    table = ("h k l F phase_deg", rows) if atoms else ("h k l F", rows[:, :4])
    case.table("structure_factors", file=case.side_file("amplitudes.txt", *table), default_value=100)
    if atoms:
        sites = [(draw.random(), draw.random(), draw.random(), draw.choice([18, 25]), 1) for _ in range(atoms)]
        case.table("structure_factors", heavy_atoms=case.side_file("atoms.txt", "x y z B_A2 occupancy", sites))
        case.notes.append(f"{atoms} heavy atoms")
    return atoms


def add_sensor(case: Case) -> int:
    """Returns the rays of a pixel."""
    draw = case.draw
    oversample, layers = draw.choice([1, 1, 2, 2, 3, 4]), draw.choice([1, 1, 3])
    case.table("detector", oversample=oversample, solid_angle=draw.choice(["subpixel", "pixel"]))
    if layers > 1:
        case.table("detector", sensor_thickness_mm=0.45, attenuation_length_mm=0.25, sensor_layers=layers)
    case.notes.append(f"{oversample}²×{layers} rays")
    return oversample**2 * layers


def add_derivatives(case: Case, atoms: int) -> tuple[int, int]:
    """Returns the number of first and of second derivatives."""
    draw = case.draw
    groups = dict(PARAMETERS)
    if case.tables["crystal"]["shape"] != "square":
        groups["domain"] = ["ncells_a", "ncells_b", "ncells_c"]
    if "mosaic" in case.tables:
        groups["mosaic"] = ["mosaic"]
    if "diffuse" in case.tables:
        groups["diffuse"] = ["diffuse_gamma_1", "diffuse_sigma_2"]
    if atoms:
        groups["anomalous"] = ["anomalous_1"]
    names = [name for group in draw.sample(sorted(groups), draw.randint(1, 4)) for name in groups[group]]
    curvatures = sum(not name.startswith(WITHOUT_CURVATURE) for name in names) * draw.chance(0.4)
    case.table("derivatives", parameters=names, curvatures=curvatures > 0)
    case.notes += [f"{len(names)} derivatives", curvatures > 0 and f"{curvatures} curvatures"]
    return len(names), curvatures


def add_haloes(case: Case, point_group: str, atoms: int) -> int:
    """Returns how many reflections reach a step."""
    draw = case.draw
    stencil = 0 if atoms else draw.choice([0, 0, 1, 1, 2])
    gamma, sigma = [draw.uniform(40, 200) for _ in range(3)], [draw.uniform(0.3, 0.6) for _ in range(3)]
    case.table("diffuse", gamma_A=gamma, sigma_A=sigma, stencil=stencil, point_group=point_group)
    case.notes.append(f"haloes with stencil {stencil}")
    return int((2 * stencil + 1) ** 3)


def draw_panels(draw: Draw, across: int, edge_mm: float, distance: float) -> list[dict[str, Any]]:
    """A square of panels, each a little out of line, on an arm that may be swung out."""
    swing = draw.choice([0, 0, 0, 25])
    corners = [
        (edge_mm * (i / across - 0.5), edge_mm * (0.5 - j / across)) for i in range(across) for j in range(across)
    ]
    return [
        {"origin_mm": [x, y, -distance], "pivot_mm": [0, 0, 0], "rotation_deg": [draw.gauss(0, 0.1), 0, swing]}
        for x, y in corners
    ]


def trial(draw: Draw, shape: str, has_haloes: bool) -> Trial:
    has_tails = has_haloes or shape == "square"
    family = "simulate tails" if has_tails else "simulate peaks"
    case, crystal, wavelength = Case(draw), draw_crystal(draw), draw.uniform(0.8, 1.6)
    longest = max(crystal.cell[:3])
    domain = longest * draw.decades(4, 60)
    ncells = [round(domain / edge) for edge in crystal.cell[:3]]
    case.table("crystal", unit_cell=crystal.cell, shape=shape, ncells=ncells)
    case.notes += [shape, str(crystal), f"{min(ncells)} cells"]
    lines, directions, bandwidth = add_beam(case, wavelength)
    (blocks, angles, turn), atoms, rays = add_orientations(case), add_structure_factors(case), add_sensor(case)
    haloes = add_haloes(case, crystal.point_group, atoms) if has_haloes else 0
    derivatives, curvatures = add_derivatives(case, atoms) if draw.chance(0.5) else (0, 0)
    if means := draw.chance(0.2):
        case.table("output", means=True)
        case.notes.append("means")

    across, edge_px, size = draw.choice([1, 1, 2, 8]), draw.choice([256, 1024, 2048, 4096]), draw.choice([0.075, 0.172])
    d_min = max(longest * 8 / edge_px, 1.1 * wavelength, draw.uniform(1, 2.5))
    haloes *= DISTINCT_HALOES[crystal.point_group][
        "cell_beta" in case.tables.get("derivatives", {}).get("parameters", [])
    ]

    # For one ray and orientation, the spectrum is a line through so many cells. Each needs a look, if the pixel's width
    # or the mosaic spread may bring it near the peak.
    cells = directions * min(lines, 1 + bandwidth * sum(crystal.cell[:3]) / d_min / 2)
    blur = (turn + 1.4 / edge_px) / d_min
    radii = [min(0.5, RADIUS / count + blur * edge) for count, edge in zip(ncells, crystal.cell, strict=False)]
    near = 1.0 if has_tails else math.prod(2 * radius for radius in radii) ** (2 / 3 if lines > 1 else 1)
    sources, steps = lines * directions, rays * lines * directions * blocks * angles
    peak = min(1.0, 4.2 * RADIUS**3 / math.prod(ncells))
    bright = 1.0 if has_tails else peak
    values = 1 + derivatives + curvatures + 4 * means
    profiles = steps * ((FRINGES if shape == "square" else peak * GAUSSIAN) + HALO * haloes)
    looks = near * rays * blocks * angles * (sources if atoms else cells) * LOOK * (1 + haloes / 2)
    heavy = bright * rays * sources * angles * atoms * ATOM
    pixel = (profiles + looks) * (1 + (derivatives > 0) + curvatures) + heavy
    pixel = (pixel + near * rays * RAY + cells * angles * LOOK) / draw.speed + values * STORED_VALUE
    units = steps if has_tails else bright * steps + values

    # A detector that is too much work loses lines, then columns, then panels. One that is too little has several shots.
    affordable = OPERATIONS / pixel
    width = min(edge_px // across, max(16, math.ceil(affordable / across**2)))
    height = min(width, math.ceil(affordable / (width * across**2)))
    distance = edge_px * size / 2 / math.tan(2 * math.asin(wavelength / (2 * d_min)))
    panels = draw_panels(draw, across, edge_px * size, distance)[: math.ceil(affordable / width)]
    for panel in panels:
        panel["origin_mm"][1] -= (edge_px / across - height) * size / 3
    case.table("detector", pixel_size_mm=size, panel_size_px=[width, height])
    pixels = width * height * len(panels)
    case.notes.append(f"{len(panels)} × {width} × {height} px")
    if derivatives and height >= 13 and draw.chance(0.6):
        count = min(600, math.ceil(pixels / 13**2))
        boxes = [
            (i % len(panels), draw.randint(0, width - 13), draw.randint(0, height - 13), 13, 13) for i in range(count)
        ]
        case.table("pixels", shoeboxes=case.side_file("boxes.txt", "panel fast slow n_fast n_slow", boxes, "%d"))
        pixels = count * 13**2
        observed = case.side_file("observed.txt", "observed", draw.arrays.poisson(5, pixels), "%d")
        case.table("likelihood", file=observed, readout_sigma_photons=1, background_photons=5, scale_gradient=True)
        case.notes[-1] = f"{count} shoeboxes with their likelihood"

    files = []
    for shot in range(min(MAX_SHOTS, max(1, round(affordable / pixels)))):
        case.table("crystal", orientation_deg=draw.arrays.uniform(-180, 180, 3).tolist())
        files.append(case.write(f"shot{shot}.toml", panels))

    def work(_: Statistics) -> tuple[float, float]:
        with h5py.File(draw.folder / "results/shot0.h5") as result:
            if not np.isfinite(result["image"][()]).all():
                raise Failure("the image is not finite")
        return len(files) * pixels * units, pixel / units

    command = ["ewald-simulate", *files, "-o", "results/"]
    return Trial(
        family,
        "step" if has_tails else "bright step or value",
        words(*case.notes, len(files) > 1 and f"{len(files)} shots"),
        command,
        work,
    )


def peaks(draw: Draw) -> list[Trial]:
    return [trial(draw, draw.choice(["gauss", "gauss_star"]), has_haloes=False)]


def tails(draw: Draw) -> list[Trial]:
    shape, has_haloes = draw.choice([("square", False)] * 3 + [("gauss", True), ("gauss_star", True), ("square", True)])
    return [trial(draw, shape, has_haloes)]
