"""The steps from frames to integrated reflections, one at a time. Each takes stills or one sweep."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ewald import _ewald
from ewald._arrays import on_host
from ewald._engine import Path
from ewald._errors import InputError
from ewald._frames import MASKED, SATURATED, Frame, Frames, Geometry, as_frames, experiments_of
from ewald._models import Cell, CellLike, Experiment, SpaceGroupLike, Verdict, scans_of
from ewald._options import FrameOptions, GeometryOptions
from ewald._tables import COUNT, FRAME, Dataset, Packed, Table, TableLike, columns_of, packed
from ewald._verdicts import Failed, judged


def find_spots(frames: Any, experiment: Geometry | None = None, **options: Unpack[FrameOptions]) -> Dataset:
    """The spots of each frame: panel, x, y, intensity and pixels, and z in a sweep. Each still is an experiment.

    Args:
        frames: `Frames`, or what they take, like `experiment`.
    """
    own = as_frames(frames, experiment)
    spots = _ewald.find_spots(own._native, dict(options))
    table: Any = spots.table
    if "x" not in table:  # The library lists no column of an empty table.
        table.update({key: np.zeros(0) for key in ("panel", "x", "y", "intensity", "pixels")})
    if scans := own.scans:
        spots.experiments = [replace(spots.experiments[0], scan=scans[0])]
    return spots


def read_spots(path: Path, experiment: Geometry) -> Dataset:
    """Reads a text table with the columns frame, x and y, and optionally panel, z, intensity and pixels.

    Args:
        experiment: A sweep, one still for all frames, or the n-th still for frame n.
    """
    return Dataset(experiments_of(experiment), _ewald.read_spots(path))


def write_spots(path: Path, spots: Dataset) -> None:
    """Writes the table of `ewald-integrate --spots`."""
    _ewald.write_dataset(_packed_spots(spots, "spots"), {"spots": path})


def _has_axis(experiments: Sequence[Experiment]) -> bool:
    return all(scan.has_axis for scan in scans_of(experiments))


def _packed_spots(spots: Dataset, name: str) -> Packed:
    """Another program's spots need only positions."""
    experiments, entries, columns = packed(spots, name)
    is_sweep = bool(scans_of(experiments))
    if is_sweep and len(experiments) > 1:
        raise InputError(f"{name}: a step takes stills or one sweep at a time")
    if len(entries) > 0 and not experiments:
        raise InputError(f"{name}: they need an experiment")
    for key in ("x", "y", "intensity"):
        if key in columns and not np.isfinite(columns[key]).all():
            raise InputError(f"{name}: the column {key!r} has a value that is not finite")
    for key, value in (("panel", 0), ("intensity", 1.0), ("pixels", 1)):
        if key not in columns:
            columns[key] = np.full(entries[:, COUNT].sum(), value)
    if is_sweep and "z" not in columns:
        columns["z"] = np.repeat(entries[:, FRAME], entries[:, COUNT]) - 0.5
    return experiments, entries, columns


@dataclass(frozen=True)
class Lattice:
    """The lattice that spots show, in its highest chiral group."""

    cell: Cell
    space_group: str
    bravais: str  #: Such as "tP".
    experiments: Sequence[Experiment]  #: One for each crystal, in the refined geometry.
    verdict: Verdict


def find_lattice(spots: Dataset | Path, experiment: Geometry | None = None) -> Lattice:
    """Indexes spots without a cell, as `ewald-index` does. A text table of spots needs `experiment`.

    Raises:
        Failed: They show no lattice.
    """
    path = spots if isinstance(spots, str | os.PathLike) else None
    if path is None and not isinstance(spots, Dataset):
        raise TypeError(f"spots: expected a Dataset or a path, not {type(spots).__name__}")
    if (path is None) != (experiment is None):
        raise TypeError("experiment: it goes with a file of spots")
    own = _packed_spots(
        spots if isinstance(spots, Dataset) else Dataset(experiments_of(experiment), {"frame": []}), "spots"
    )
    lattice = Lattice(*_ewald.find_lattice(own, path, _has_axis(own[0])))
    return judged(lattice, lattice.verdict)


def index(
    spots: Dataset,
    cell: CellLike | None = None,
    space_group: SpaceGroupLike | None = None,
    *,
    max_crystals: int | None = None,
    refine_detector: bool | None = None,
) -> Dataset:
    """Gives the experiments crystals, and the spots h, k and l: 0 0 0 where no crystal has any.

    Each crystal of a still is an experiment, and stills that cannot be indexed are left out.

    Args:
        cell: With `space_group`. Without both, `find_lattice` gives them, and the geometry.
        refine_detector: Whether a sweep's geometry is refined meanwhile, as by default.

    Raises:
        Failed: Nothing could be indexed.
    """
    experiments, entries, columns = _packed_spots(spots, "spots")
    if cell is None and space_group is None:
        lattice = find_lattice(spots)
        cell, space_group, found = lattice.cell, lattice.space_group, lattice.experiments[0]
        if found.scan:
            experiments = [replace(found, crystal=None, drift=None)]
        elif all(own.detector == experiments[0].detector for own in experiments):
            experiments = [replace(own, detector=found.detector) for own in experiments]
    options = {"cell": cell, "space_group": space_group, "max_crystals": max_crystals}
    options["refine_detector"] = refine_detector
    indexed = _ewald.index_spots((experiments, entries, columns), _has_axis(experiments), options)
    if not indexed.experiments:
        raise Failed("nothing was indexed; check the cell, the wavelength and the detector's position", indexed)
    return indexed


@dataclass
class GeometryFit(Dataset):
    """The dataset with its refined experiments."""

    inliers: int
    rms_distance: float  #: Of those from their predictions, in pixels.
    changes: dict[str, tuple[float, float]]  #: Of the detector, the beam and the axis, each with its uncertainty.


def refine_geometry(indexed: Dataset, **options: Unpack[GeometryOptions]) -> GeometryFit:
    """Fits the detector, the beam, the axis and the crystals to the spots. See docs/geometry.md.

    Raises:
        Failed: The fit has not converged.
    """
    failure, experiments, *figures = _ewald.refine_geometry(_packed_spots(indexed, "indexed"), dict(options))
    fit = GeometryFit(experiments, indexed.table, *figures)  # type: ignore[arg-type]
    if failure:
        raise Failed(f"the geometry is not refined: {failure}", fit)
    return fit


def predict(experiment: Experiment, d_min: float | None = None) -> Table:
    """The reflections that land on the detector. A still needs its crystal's mosaic, and a sweep its mosaicity."""
    return _ewald.predict(experiment, {"d_min": d_min})


def integrate_indexed(
    indexed: Dataset,
    frames: Any,
    experiment: Geometry | None = None,
    *,
    sweep_flux: bool | None = None,
    **options: Unpack[FrameOptions],
) -> Dataset:
    """Predicts and measures the reflections of indexed crystals, on the frames that `find_spots` had.

    The result is what `merge` takes.
    """
    experiments, entries, columns = _packed_spots(indexed, "indexed")
    if experiment is None and hasattr(frames, "shape") and experiments:
        experiment = experiments[0]  # Each frame gets its own from the dataset.
    own = as_frames(frames, experiment)
    if experiments and bool(own.scans) != bool(scans_of(experiments)):
        raise InputError("frames: they and the dataset must both be stills, or both a sweep")
    if not own.scans:
        entries[:, FRAME] = own.places_of(entries[:, FRAME]) + 1
    keywords = {"sweep_flux": sweep_flux, **options}
    return _ewald.integrate_indexed(own._native, (experiments, entries, columns), keywords)


@lru_cache(maxsize=1)
def _default_integrator() -> "_ewald.CentreIntegrator":
    return _ewald.centre_integrator({})


def integrate_at(frame: Frame, centres: TableLike, **options: Unpack[FrameOptions]) -> Table:
    """Measures one frame at the given centres, with the radii 4, 6 and 10 unless others are given.

    Args:
        centres: The columns x, y and d, and optionally panel, as `predict` gives them.

    Returns:
        A row for each, in photons and uncorrected. What could not be measured is NaN.
    """
    integrator = _ewald.centre_integrator(dict(options)) if options else _default_integrator()
    return _ewald.integrate_centres(integrator, frame, columns_of(centres, "centres"))


@dataclass(frozen=True, eq=False)
class Shoeboxes:
    """Squares of pixels, each as (boxes, slow, fast)."""

    boxes: Table  #: What a case takes as `pixels.shoeboxes`.
    rows: NDArray[np.intp]  #: Of each box, among the centres.
    photons: NDArray[np.int32]  #: 0 where a pixel is not trusted.
    trusted: NDArray[np.bool_]
    background: NDArray[np.float32]  #: Of each box, in photons for a pixel.

    @property
    def observations(self) -> Table:
        """What a case takes as `likelihood.file`."""
        background = np.broadcast_to(self.background[:, None, None], self.photons.shape)
        return {"observed": self.photons.ravel(), "background": background.ravel(), "trusted": self.trusted.ravel()}


def shoeboxes(frame: Frame, centres: TableLike, size: int = 11, **options: Unpack[FrameOptions]) -> Shoeboxes:
    """Cuts a square of `size` pixels around each centre, and measures its background as `integrate_at` does.

    A centre is left out if its square leaves the panel, or if it has no background.
    """
    if not isinstance(size, int | np.integer) or not 0 < size <= 1000:
        raise InputError(f"size: it is {size!r}, but must be a whole number from 1 to 1000")
    columns = columns_of(centres, "centres")
    background = integrate_at(frame, columns, **options)["background"]
    panel = on_host(columns.get("panel", np.zeros(len(background))), "centres['panel']", np.int32)
    layout = np.array([(own.width, own.height, own.image_x, own.image_y) for own in frame.detector.panels])
    width, height, image_x, image_y = layout[panel].T
    fast, slow = (np.floor(columns[key] + (1 - size) / 2).astype(np.int32) for key in "xy")
    is_inside = (fast >= 0) & (slow >= 0) & (fast + size <= width) & (slow + size <= height)
    rows = np.flatnonzero(is_inside & np.isfinite(background))
    steps = np.arange(size)
    image = Frames([frame]).decoded(0, options).pixels
    photons = image[(image_y + slow)[rows, None, None] + steps[:, None], (image_x + fast)[rows, None, None] + steps]
    trusted = (photons != MASKED) & (photons != SATURATED)
    edges = np.full(len(rows), size, np.int32)
    boxes = {"panel": panel[rows], "fast": fast[rows], "slow": slow[rows], "n_fast": edges, "n_slow": edges}
    boxes |= {key: columns[key][rows] for key in "hkl" if key in columns}
    return Shoeboxes(boxes, rows, np.where(trusted, photons, 0), trusted, background[rows])
