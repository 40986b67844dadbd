"""ewald-pipeline, then ewald-integrate on the frames that it wrote, and for stills ewald-refine.

The unit is a pixel of a frame; for refinement, a pixel of a shoebox in one evaluation.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..harness import Failure, Statistics
from .draws import Crystal, Draw, Trial, draw_crystal, words
from .models import write_model

PIXELS = {"stills": 3e7, "sweeps": 5e7}  # Of all frames of a draw of size 1.
MIN_FRAMES = {"stills": 6, "sweeps": 12}
MAX_ORDER = 110
ATOMS = 200
ELECTRON_RADIUS = 2.818e-5  # Å
REFLECTION, INDEXING = 1000, 2e6  # The arithmetic of as many pixels: for a shoebox's passes, and for 32768 directions.


@dataclass(frozen=True)
class Experiment:
    crystal: Crystal
    d_min: float
    frames: int
    frame_pixels: int
    samples: float  # For each pixel: how many steps lie in a peak.
    description: str

    @property
    def pixels(self) -> int:
        return self.frames * self.frame_pixels

    def integration(self, *outputs: str) -> list[str]:
        known = ["--cell", ",".join(map(str, self.crystal.cell)), "--space-group", self.crystal.group]
        return ["ewald-integrate", "made/frames.nxs", *known, "--d-min", str(self.d_min), *outputs]


def write_experiment(draw: Draw, kind: str) -> Experiment:
    """The distance resolves the spots, and the fluence gives them a few hundred photons, as a user would choose."""
    is_sweep = kind == "sweeps"
    crystal = draw_crystal(draw, 10 if is_sweep else 30)  # A still of a smaller cell has too few spots to be indexed.
    longest, wavelength = max(crystal.cell[:3]), draw.uniform(0.7, 1.0) if is_sweep else draw.uniform(0.95, 1.4)
    edge, pixel = draw.choice([512, 1024, 2048, 3072][longest > 150 :]), draw.choice([0.075, 0.11, 0.172])
    orders = min(edge / 2 / draw.uniform(12, 18), MAX_ORDER)
    d_min = round(max(longest / orders, 1.15 * wavelength, 0.8 if longest < 30 else draw.uniform(1.2, 2)), 2)
    distance = edge * pixel / 2 / math.tan(2 * math.asin(wavelength / (2 * d_min)))
    domain = min(0.36 * distance * wavelength / pixel / draw.uniform(0.7, 1.3), math.inf if is_sweep else 12 * longest)
    step = draw.choice([0.5, 1, 2] if longest < 30 else [0.1, 0.2, 0.5] if longest < 150 else [0.1, 0.2])
    lines, blocks = (1, 2) if is_sweep else (draw.choice([1, 7, 20]), draw.choice([2, 4, 10]))
    mosaic = math.degrees(0.36 / domain * d_min) * draw.uniform(0.3, 1)
    bright = min(
        1.0, 4.2 * 3**3 * crystal.volume / domain**3
    )  # The share of reciprocal space within 8 sigma of a peak.
    angles = 1 + is_sweep * math.radians(step) / d_min / (0.36 / domain)
    samples = angles * (1 + bright * blocks * (4 + lines))
    frames = max(MIN_FRAMES[kind], round(draw.size * PIXELS[kind] / edge**2 / (1 + samples / 30)))
    write_model(draw.folder / "model.pdb", draw, crystal, ATOMS, 3 * d_min**2, anisotropic=False)

    # Darwin's formula for a crystal of 10 µm, with atoms that scatter as 4 electrons.
    square = 16 * ATOMS * crystal.operations * crystal.centring
    path = d_min / math.radians(step) if is_sweep else domain
    photons = ELECTRON_RADIUS**2 * 1e-8 * square * 1e15 * (wavelength / crystal.volume) ** 2 * path
    fluence = draw.decades(400, 3000) / photons
    (draw.folder / "experiment.toml").write_text(f"""model = "model.pdb"
frames = {frames}
seed = {draw.number}
d_min_A = {d_min}
{f"sweep.step_deg = {step}" if is_sweep else ""}
crystals = {{size_um = 10, domain_size_A = {domain}, mosaic_spread_deg = {mosaic}, mosaic_blocks = {blocks}}}
beam = {{energy_eV = {12398.42 / wavelength}, energies = {lines}, fluence_per_um2 = {fluence}}}
background.air_photons = {draw.decades(0.1, 10)}
[detector]
distance_mm = {distance}
pixel_size_mm = {pixel}
size_px = [{edge}, {edge}]
saturation_photons = 1000000
{"module_size_px = [487, 195]" + chr(10) + "gap_px = 12" if draw.chance(0.5) else ""}
""")
    description = words(
        f"{crystal} to {d_min} Å",
        f"{frames} × {edge}² px",
        f"{step}° each" if is_sweep else f"{lines} lines",
        f"{domain / longest:.0f} cells in {blocks} blocks",
    )
    return Experiment(crystal, d_min, frames, edge**2, samples, description)


def check(figures: Statistics, key: str, least: float) -> None:
    if not (figures[key] or 0) >= least:
        raise Failure(f"{key} is {figures[key]}, under {least}")


def pipeline(experiment: Experiment, family: str) -> Trial:
    def work(figures: Statistics) -> tuple[float, float]:
        check(figures, "cc_truth", 0.7)
        per_pixel = 2 + experiment.samples + REFLECTION * figures["observations"] / experiment.pixels
        return experiment.pixels, per_pixel

    command = ["ewald-pipeline", "experiment.toml", "--write-frames", "-o", "made"]
    return Trial(family, "pixel", experiment.description, command, work)


def draw_outputs(draw: Draw) -> list[str]:
    return ["-o", "out.h5", *draw.choice([[], ["--csv", "out.csv"], ["--expt", "out.expt", "--refl", "out.refl"]])]


def stills(draw: Draw) -> Iterator[Trial]:
    experiment = write_experiment(draw, "stills")
    yield pipeline(experiment, "pipeline stills")

    def integration(figures: Statistics) -> tuple[float, float]:
        check(figures, "indexed", experiment.frames / 2)
        others = REFLECTION * figures["reflections"] + INDEXING * figures["hits"]
        return experiment.pixels, 1 + others / experiment.pixels

    outputs = draw_outputs(draw)
    options = draw.choice([[], [], ["--mode", "empirical"], ["--overlap"], ["--radial-background"]])
    description = words(experiment.description, " ".join([*outputs[2:3], *options]))
    yield Trial("integrate stills", "pixel", description, experiment.integration(*outputs, *options), integration)

    shots, lines, blocks = (
        min(experiment.frames, 2 * round(draw.size)),
        draw.choice([1, 7, 20]),
        draw.choice([0, 4, 12]),
    )

    def refinement(figures: Statistics) -> tuple[float, float]:
        check(figures, "evaluations", shots)
        return figures["pixels"] / shots * figures["evaluations"], 10 + max(blocks, 1) * (6 + lines)

    command = ["ewald-refine", "shots", "--experiment", "made/truth.expt", "--reference", "made/truth.mtz"]
    command += [
        "--image-range",
        f"1,{shots}",
        "--energies",
        str(lines),
        "--mosaic-blocks",
        str(blocks),
        "-o",
        "fit.expt",
    ]
    description = words(experiment.description, f"{shots} shots fitted with {lines} lines and {blocks} blocks")
    yield Trial("refine", "pixel of an evaluation", description, command, refinement)


def sweeps(draw: Draw) -> Iterator[Trial]:
    experiment = write_experiment(draw, "sweeps")
    yield pipeline(experiment, "pipeline sweeps")

    def integration(figures: Statistics) -> tuple[float, float]:
        check(figures, "reflections", 50)
        return experiment.pixels, 1 + 3 * REFLECTION * figures["reflections"] / experiment.pixels  # On three frames.

    outputs = draw_outputs(draw)
    description = words(experiment.description, *outputs[2:3])
    yield Trial("integrate sweeps", "pixel", description, experiment.integration(*outputs), integration)
