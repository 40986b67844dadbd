"""The models of an experiment, in DIALS's laboratory frame. They are immutable: use `dataclasses.replace`."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, overload

from ewald import _ewald
from ewald._engine import Path

Vector: TypeAlias = Sequence[float]
Matrix: TypeAlias = Sequence[Sequence[float]]
#: a, b and c in Å, then the angles in degrees.
Cell: TypeAlias = tuple[float, float, float, float, float, float]
#: Six numbers, or a cell of gemmi or cctbx.
CellLike: TypeAlias = Sequence[float] | Any
#: A Hermann-Mauguin symbol, a number, or a group of gemmi.
SpaceGroupLike: TypeAlias = str | int | Any
Grade: TypeAlias = Literal["good", "doubtful", "failed"]

_IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@dataclass(frozen=True)
class Beam:
    """The wavelength is in Å. The direction is that of travel, so the opposite of dxtbx's."""

    wavelength: float
    direction: Vector = (0.0, 0.0, -1.0)
    polarization_normal: Vector = (0.0, 1.0, 0.0)
    polarization_fraction: float = 0.999


@dataclass(frozen=True)
class Panel:
    """A flat panel, with lengths in mm. Pixel (i, j) covers [i, i + 1) x [j, j + 1), and i runs along `fast`."""

    origin: Vector  #: The outer corner of pixel (0, 0).
    width: int  #: Pixels along the fast axis.
    height: int
    pixel_fast: float
    pixel_slow: float
    fast: Vector = (1.0, 0.0, 0.0)
    slow: Vector = (0.0, -1.0, 0.0)
    image_x: int = 0  #: Where pixel (0, 0) lies in the detector's image.
    image_y: int = 0
    name: str = ""
    material: str = ""
    thickness: float = 0.0
    mu: float = 0.0  #: The attenuation coefficient, in 1/mm.
    parallax: bool = False  #: Whether positions allow for the depth at which photons are absorbed.
    trusted_min: float = 0.0  #: In detector units; both ends are included.
    trusted_max: float = 2147483647.0
    gain: float = 1.0  #: Detector units per photon.
    pedestal: float = 0.0
    mask: tuple[tuple[int, int, int, int], ...] = ()  #: Rectangles (x0, y0, x1, y1), without their upper edges.

    def __post_init__(self) -> None:
        # A detector is converted once for all its frames, so nothing in it may change.
        for key in ("origin", "fast", "slow"):
            object.__setattr__(self, key, tuple(getattr(self, key)))
        object.__setattr__(self, "mask", tuple(map(tuple, self.mask)))


@dataclass(frozen=True)
class Detector:
    """Panels that lie in one image."""

    panels: Sequence[Panel]

    def __post_init__(self) -> None:
        object.__setattr__(self, "panels", tuple(self.panels))

    @classmethod
    def flat(
        cls, shape: tuple[int, int], pixel_size: float, distance: float, beam_centre: Sequence[float], **panel: Any
    ) -> "Detector":
        """One panel square to the beam. `shape` is its image's, and `beam_centre` is (x, y) in pixels."""
        x, y = beam_centre
        origin = (-x * pixel_size, y * pixel_size, -distance)
        return cls([Panel(origin, shape[1], shape[0], pixel_size, pixel_size, **panel)])

    @property
    def shape(self) -> tuple[int, int]:
        """Of the image, as (slow, fast)."""
        return max(p.image_y + p.height for p in self.panels), max(p.image_x + p.width for p in self.panels)


@dataclass(frozen=True)
class Mosaic:
    """A still's rocking curves have the standard deviation sigma0 + eta |q|, in 1/Å."""

    sigma0: float
    eta: float


@dataclass(frozen=True)
class Crystal:
    """The rows of `axes` are a, b and c in Å, with every angle of the goniometer at 0."""

    axes: Matrix
    space_group: SpaceGroupLike = "P 1"
    mosaic: Mosaic | None = None

    @property
    def cell(self) -> Cell:
        return _ewald.cell_of_axes(self.axes)


@dataclass(frozen=True)
class Scan:
    """A rotation sweep, in degrees. At the angle phi, a reflection is at rotation(phi, axis) mount A hkl."""

    frames: int
    step: float
    start: float = 0.0
    first_frame: int = 1  #: Frame n covers z from n - 1 to n.
    axis: Vector = (1.0, 0.0, 0.0)
    mount: Matrix = _IDENTITY
    has_axis: bool = True  #: If not, indexing chooses among ±x and ±y.


@dataclass(frozen=True)
class Profile:
    """The rocking curves of a sweep."""

    mosaicity: float = 0.0  #: A standard deviation in degrees, or 0 if it is not known.
    window: float = 4.0  #: How many of those are integrated on either side.
    broadening: float = 0.0  #: By small domains, in degrees per Å of resolution.


@dataclass(frozen=True)
class Drift:
    """A scan-varying crystal: its matrix A at equal steps of z."""

    first_z: float
    last_z: float
    reciprocals: Sequence[Matrix]


@dataclass(frozen=True)
class SpotModel:
    """The spots of a still, as `refine` has fitted them. A shot that is made from the experiment has these."""

    scale: float
    b_factor: float  #: Å²
    domain_covariance: Matrix  #: Of one domain's peak, in 1/Å².
    mosaic_covariance: Matrix  #: Of the domains' rotation vectors, in radians².
    divergence_mrad: Sequence[float]
    bandwidth: float  #: Relative, r.m.s.
    lines: Sequence[tuple[float, float]] = ()  #: Each wavelength as a ratio to the beam's, and its weight.
    mosaic_blocks: int = 0
    oversample: int = 0
    sensor_layers: int = 0


@dataclass(frozen=True)
class Experiment:
    """One crystal on a still, or one sweep. Only that of a text table of observations lacks a beam and a detector."""

    beam: Beam | None
    detector: Detector | None
    crystal: Crystal | None = None
    scan: Scan | None = None
    profile: Profile | None = None
    drift: Drift | None = None
    identifier: str = ""
    images: Sequence[tuple[Path, int | None]] = ()  #: Files, each with the index from 0 in one of several frames.
    spot_model: SpotModel | None = None


class Experiments(Sequence[Experiment]):
    """The experiments of a result. They pass to the next step without conversion; `list` gives a copy to change."""

    def __init__(self, native: "_ewald.ExperimentList") -> None:
        self._native = native

    @cached_property
    def _all(self) -> list[Experiment]:
        return self._native.converted()

    def __len__(self) -> int:
        return self._native.size()

    @overload
    def __getitem__(self, index: int) -> Experiment: ...
    @overload
    def __getitem__(self, index: slice) -> list[Experiment]: ...
    def __getitem__(self, index: int | slice) -> Experiment | list[Experiment]:
        return self._all[index]

    def __add__(self, other: Sequence[Experiment]) -> list[Experiment]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Experiment]) -> list[Experiment]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._all == list(other)

    def __repr__(self) -> str:
        return repr(self._all)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._all,)


def scans_of(experiments: Sequence[Experiment]) -> list[Scan]:
    """Of those that are sweeps."""
    if isinstance(experiments, Experiments) and not experiments._native.has_sweeps():
        return []
    return [scan for own in experiments if isinstance(scan := getattr(own, "scan", None), Scan)]


@dataclass(frozen=True)
class Verdict:
    """How a job went. `grade` is the worst of the findings, each of which is a grade and a reason."""

    grade: Grade = "good"
    findings: Sequence[tuple[Grade, str]] = ()


def read_experiments(path: Path) -> list[Experiment]:
    """Reads DIALS's .expt, or CrystFEL's .geom."""
    return _ewald.read_experiments(path)


def write_experiments(path: Path, experiments: Experiment | Sequence[Experiment]) -> None:
    """Writes DIALS's .expt."""
    _ewald.write_experiments(path, [experiments] if isinstance(experiments, Experiment) else experiments)


@contextmanager
def scratch_file(name: str) -> Iterator[str]:
    """A path for another library's objects, which pass through their file format and so through its one reader."""
    with tempfile.TemporaryDirectory(prefix="ewald-") as folder:
        yield f"{folder}/{name}"
