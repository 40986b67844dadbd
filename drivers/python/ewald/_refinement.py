"""Fitting the diffraction model to the pixels of stills. docs/refine.md has the method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np

from ewald import _ewald
from ewald._engine import Path
from ewald._errors import InputError
from ewald._frames import Geometry, as_frames
from ewald._jobs import Merged
from ewald._models import Experiment, Verdict, scratch_file
from ewald._options import RefinementOptions
from ewald._structures import CalculatedFactors
from ewald._tables import EXPERIMENT, FRAME, Dataset, Table, packed
from ewald._verdicts import judged


@dataclass(frozen=True, eq=False)
class Refined:
    """What `refine` finds."""

    experiments: Sequence[Experiment]  #: One for each shot, with its `spot_model`.
    shots: Table  #: Each one's parameters and verdict, as `ewald-refine --csv` has them.
    intensities: Table | None  #: Of "amplitudes", as `--reflections` has them.
    figures: dict[str, float]
    verdict: Verdict


def _table_of(csv: str) -> Table | None:
    lines = csv.splitlines()
    if len(lines) < 2:
        return None
    rows: Any = np.atleast_1d(np.genfromtxt(lines, delimiter=",", names=True, dtype=None, encoding="utf-8"))
    return {name: rows[name] for name in lines[0].split(",")}


def refine(
    crystals: Dataset | Sequence[Experiment],
    frames: Any,
    reference: Path | Merged | CalculatedFactors,
    what: Literal["shots", "geometry", "amplitudes"] = "shots",
    *,
    experiment: Geometry | None = None,
    restraints: Mapping[str, float] | None = None,
    **options: Unpack[RefinementOptions],
) -> Refined:
    """Refines each shot's crystal, and with those the detector's panels or the intensities, as `ewald-refine` does.

    Args:
        crystals: A dataset from `index` or `integrate`, or one experiment for each frame.
        frames: `Frames`, or what they take, like `experiment`.
        reference: The structure factors, or their MTZ or mmCIF file.
        restraints: Standard deviations about the start, by the names that `--restrain` has. Those that it takes in
            per cent are fractions here. 0 holds a part fixed.

    Raises:
        Failed: A shot or the joint fit has not converged. Its `result` has the others.
    """
    experiments = crystals.experiments if isinstance(crystals, Dataset) else list(crystals)
    if experiment is None and hasattr(frames, "shape") and experiments:
        experiment = experiments[0]  # Each frame gets its own from the crystals.
    own = as_frames(frames, experiment)
    if own.scans:
        raise InputError("frames: they are a sweep, but this is for stills; see the option stills of Frames")
    if isinstance(crystals, Dataset):
        entries = packed(crystals, "crystals")[1]
        chosen, first = np.unique(entries[:, EXPERIMENT], return_index=True)
        experiments, places = [experiments[i] for i in chosen], own.places_of(entries[first, FRAME])
    elif len(experiments) == len(own):
        places = np.arange(len(own))
    else:
        raise InputError(f"crystals: there are {len(experiments)}, but {len(own)} frames; give a Dataset")
    with scratch_file("reference.mtz") as path:
        if isinstance(reference, Merged | CalculatedFactors):
            (reference.write if isinstance(reference, Merged) else reference.write_mtz)(path)
            reference = path
        keywords = {"what": what, "reference": reference, **options}
        found = _ewald.refine_pixels(own._native, experiments, places, dict(restraints or {}), keywords)
    refined = Refined(found[0], _table_of(found[1]) or {}, _table_of(found[2]), found[3], found[4])
    return judged(refined, refined.verdict)
