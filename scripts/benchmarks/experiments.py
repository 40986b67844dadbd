"""Seeded experiments with up to three defects each, beside the same experiments without them.

It runs only when it is named: `scripts/bench experiments`, `experiments=20` for the first twenty, or
`experiments:6,201-240` for those seeds. `unaided` in the place of `experiments` gives their frames to ewald-process,
with no cell and no space group.
"""

import json
import math
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from .harness import SETUPS, Bench, Failure
from .truth import compare

COUNT = 200
STILLS, SWEEP_FRAMES = 150, 90
RIGHT_RATIO = 1.5  # Of R against the truth, to that without defects.
MIN_COMPLETENESS = 0.7  # Of that without defects. Shadows and masked rings of ice take the rest.
WRONG_RATIO, WRONG_R = 3.0, 0.05  # A result beyond both is wrong, and must not pass for right.

# One for each crystal system, with both kinds of trigonal lattice.
CRYSTALS = (
    ("P 1", (30, 34, 38, 82, 97, 104)),
    ("C 1 2 1", (58, 33, 37, 90, 104, 90)),
    ("P 21 21 21", (35, 40, 45, 90, 90, 90)),
    ("P 43 21 2", (42, 42, 34, 90, 90, 90)),
    ("P 31 2 1", (42, 42, 37, 90, 90, 120)),
    ("H 3", (58, 58, 52, 90, 90, 120)),
    ("P 61", (40, 40, 43, 90, 90, 120)),
    ("I 2 3", (52, 52, 52, 90, 90, 90)),
)

Keys = dict[str, Any]


def either_way(random: Random, least: float, most: float) -> float:
    return round(random.choice((-1, 1)) * random.uniform(least, most), 4)


DEFECTS: dict[str, Callable[[Random], Keys]] = {
    "ice": lambda r: {"ice_ring_photons": r.randint(3, 20), "ice_spots": r.randint(0, 30)},
    "shadows": lambda r: {"shadow_radius_mm": r.randint(2, 4), "arm_width_mm": r.randint(1, 3)},
    "hot pixels": lambda r: {"hot_pixels": r.randint(5, 60)},
    "beam centre": lambda r: {"beam_centre_error_px": [either_way(r, 1, 15), either_way(r, 1, 15)]},
    "distance": lambda r: {"distance_error": either_way(r, 0.01, 0.1)},
    "wavelength": lambda r: {"wavelength_error": either_way(r, 0.002, 0.01)},
    "cell": lambda r: {"cell_error": either_way(r, 0.005, 0.03)},
    "lattices": lambda r: {"further_lattices": 1, "further_volume": round(r.uniform(0.1, 0.6), 2)},
    "absorption": lambda r: {"absorption": round(r.uniform(0.1, 0.5), 2)},
    "spot shape": lambda r: {"spot_elongation": round(r.uniform(1, 1.6), 2), "halo_share": r.choice((0.1, 0.2))},
}
OF_STILLS: dict[str, Callable[[Random], Keys]] = {
    "cell spread": lambda r: {"cell_spread": round(r.uniform(0.001, 0.004), 4)}
}
OF_SWEEPS: dict[str, Callable[[Random], Keys]] = {
    "decay": lambda r: {"decay_B_A2": r.randint(3, 20)},
    "dark frames": lambda r: {"dark_frames": [r.randint(SWEEP_FRAMES // 2, SWEEP_FRAMES - 10), SWEEP_FRAMES]},
}


@dataclass
class Experiment:
    seed: int
    is_sweep: bool
    group: str
    model: str
    names: list[str]
    defects: Keys

    @staticmethod
    def draw(seed: int) -> "Experiment":
        random = Random(seed)
        is_sweep = seed % 2 == 0
        group, cell = CRYSTALS[seed // 2 % len(CRYSTALS)]
        kinds = DEFECTS | (OF_SWEEPS if is_sweep else OF_STILLS)
        names = random.sample(sorted(kinds), random.randint(1, 3))
        defects = {key: value for name in names for key, value in kinds[name](random).items()}
        return Experiment(seed, is_sweep, group, random_model(random, group, cell), names, defects)

    def text(self, with_defects: bool) -> str:
        frames = SWEEP_FRAMES if self.is_sweep else STILLS
        if "dark_frames" in self.defects and not with_defects:  # They are to be as if they had never been taken.
            frames = self.defects["dark_frames"][0] - 1
        defects = "".join(f"{key} = {value}\n" for key, value in self.defects.items()) if with_defects else ""
        size, domain, fluence = (20, 500, 4e7) if self.is_sweep else (2, 350, 2e10)
        return f"""model = "model.pdb"
frames = {frames}
seed = {self.seed}
d_min_A = 2.6
{"sweep.step_deg = 1" if self.is_sweep else ""}
crystals = {{size_um = {size}, domain_size_A = {domain}, mosaic_blocks = 2}}
beam = {{energy_eV = 12400, energies = 1, divergence_mrad = 1.5, fluence_per_um2 = {fluence}}}
[detector]
distance_mm = 75
pixel_size_mm = 0.172
size_px = [360, 360]
sensor_thickness_mm = 0.45
saturation_photons = 1000000
[defects]
{defects}"""


def random_model(random: Random, group: str, cell: tuple[int, ...]) -> str:
    """A PDB file with carbon atoms at random places."""
    lines = ["CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} ".format(*cell) + group]
    for i in range(1, 151):
        place = "".join(f"{random.uniform(0, edge):8.3f}" for edge in cell[:3])
        lines.append(f"HETATM{i:5}  C   UNL A{i:4}    {place}  1.00 15.00           C")
    return "\n".join([*lines, "END\n"])


def run_program(bench: Bench, setup: str, stats: Path, program: str, *words: str | Path) -> tuple[int, Keys]:
    """Its exit status, and its figures."""
    options = [*SETUPS["gpu" if setup == "gpu" else "core"], *bench.extra_options, "--quiet", "--stats", str(stats)]
    done = subprocess.run([bench.programs / program, *words, *options], check=False, capture_output=True)
    if not stats.exists():
        return done.returncode, {"verdict": done.stderr.decode(errors="replace").strip()}
    return done.returncode, json.loads(stats.read_text())


@dataclass(frozen=True)
class Result:
    r: float
    sound_r: float  # Without the defects, and with the cell and the space group given.
    has_failed: bool
    is_trusted: bool
    verdict: str


def simulate(bench: Bench, setup: str, file: Path, text: str, *options: str | Path) -> tuple[int, Keys]:
    file.write_text(text)
    return run_program(bench, setup, file.with_suffix(".json"), "ewald-pipeline", file, *options)


def aided(bench: Bench, setup: str, experiment: Experiment, folder: Path) -> Result:
    sound_status, sound = simulate(bench, setup, folder / "sound.toml", experiment.text(with_defects=False))
    status, figures = simulate(bench, setup, folder / "defects.toml", experiment.text(with_defects=True))
    sound_r = sound.get("r_truth", 0) if sound_status == 0 else 0
    return Result(figures.get("r_truth", math.inf), sound_r, status != 0, status == 0, figures["verdict"])


def unaided(bench: Bench, setup: str, experiment: Experiment, folder: Path) -> Result:
    sound, frames, output = folder / "sound", folder / "defects", folder / "processed"
    simulate(bench, setup, folder / "sound.toml", experiment.text(with_defects=False), "-o", sound)
    simulate(bench, setup, folder / "defects.toml", experiment.text(with_defects=True), "--write-frames", "-o", frames)
    status, figures = run_program(
        bench, setup, folder / "run.json", "ewald-process", frames / "frames.nxs", "-o", output
    )
    return judge_files(sound, frames, output, status, figures["verdict"])


def judge_files(sound: Path, frames: Path, output: Path, status: int, verdict: str) -> Result:
    best, r = compare(sound / "truth.mtz", sound / "merged.mtz"), math.inf
    with suppress(Failure, FileNotFoundError):
        found = compare(frames / "truth.mtz", output / "merged.mtz")
        if found.has_laue_group and found.completeness >= MIN_COMPLETENESS * best.completeness:
            r = found.r
    return Result(r, best.r, status != 0, verdict == "good", verdict)


@dataclass(frozen=True)
class Study:
    run: Callable[[Bench, str, Experiment, Path], Result]
    min_share_right: float


STUDIES = {"experiments": Study(aided, 0.95), "unaided": Study(unaided, 0.9)}


def outcome_of(result: Result) -> str:
    if result.has_failed:
        return "failed"
    if result.r <= RIGHT_RATIO * result.sound_r:
        return "right"
    return "WRONG" if result.is_trusted and result.r > max(WRONG_RATIO * result.sound_r, WRONG_R) else "worse"


def judge(bench: Bench, setup: str, study: Study, seed: int) -> tuple[str, str]:
    """One word for the outcome, and a line about it."""
    experiment = Experiment.draw(seed)
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        Path(folder, "model.pdb").write_text(experiment.model)
        result = study.run(bench, setup, experiment, Path(folder))
    outcome = outcome_of(result)
    return outcome, (
        f"  {seed:3} {'sweep' if experiment.is_sweep else 'stills':6} {experiment.group:10} {outcome:6} "
        f"R {result.r:.4f} against {result.sound_r:.4f}, {result.verdict}: {', '.join(experiment.names)}"
    )


def run_experiments(bench: Bench, setup: str, study: Study, seeds: list[int]) -> float:
    """They are too small to share out, so each takes one core, or the GPU, and they run side by side."""
    start = time.perf_counter()
    outcomes: Counter[str] = Counter()
    with ThreadPoolExecutor(1 if setup == "core" else len(os.sched_getaffinity(0))) as pool:
        for outcome, line in pool.map(partial(judge, bench, setup, study), seeds):
            outcomes[outcome] += 1
            print(line, flush=True)
    tally = (
        f"{outcomes['right']} of {len(seeds)} are within {RIGHT_RATIO} times the R without defects; "
        f"{outcomes['WRONG']} are wrong and pass for right"
    )
    if outcomes["right"] < study.min_share_right * len(seeds) or outcomes["WRONG"] > 0:
        raise Failure(tally)
    bench.remark(tally)
    return time.perf_counter() - start


def seeds_of(name: str, pattern: str) -> list[int]:
    """Those that a word of the command line names, if any."""
    if first := re.fullmatch(rf"{name}(?:=([1-9]\d*))?", pattern):
        return list(range(1, int(first[1] or COUNT) + 1))
    if not re.fullmatch(rf"{name}:\d+(-\d+)?(,\d+(-\d+)?)*", pattern):
        return []
    ranges = [part.split("-") for part in pattern.removeprefix(f"{name}:").split(",")]
    return [seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)]


def run(bench: Bench) -> None:
    setup = "cores" if bench.setups[-1] == "all" else bench.setups[-1]
    for name, study in STUDIES.items():
        for seeds in filter(None, map(partial(seeds_of, name), bench.patterns)):
            bench.time(
                f"{name}, {len(seeds)} with defects", setup, partial(run_experiments, bench, setup, study, seeds)
            )
