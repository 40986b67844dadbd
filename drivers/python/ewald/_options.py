"""The keyword options of processing. They are the programs', with the same defaults; None keeps the default."""

from collections.abc import Sequence
from typing import Literal, TypedDict

from ewald._engine import Path
from ewald._models import CellLike, SpaceGroupLike, Vector


class FileOptions(TypedDict, total=False):
    """Corrections to the headers of frames. See docs/frames.md."""

    image_range: tuple[int, int] | None  #: By the frames' numbers, with both ends.
    exclude_images: Sequence[int | tuple[int, int]] | None
    beam_centre: tuple[float, float] | None  #: Pixels.
    distance: float | None  #: mm
    wavelength: float | None  #: Å
    oscillation: float | tuple[float, float] | None  #: The width in degrees, or the start and the width.
    two_theta_axis: Vector | None
    gain: float | None
    trusted_range: tuple[float, float] | None
    stills: bool | None  #: Whatever the headers say.
    check_md5: bool | None


class MaskOptions(TypedDict, total=False):
    """In pixels of the whole image."""

    mask_rectangles: Sequence[Sequence[int]] | None  #: (x0, y0, x1, y1), without the upper edges.
    mask_circles: Sequence[Sequence[float]] | None  #: (x, y, radius)
    mask_rings: Sequence[Sequence[float]] | None  #: Between two resolutions in Å.
    mask_ice: bool | None


class FrameOptions(MaskOptions, total=False):
    """For the stages of one frame. See docs/integrate.md."""

    d_min: float | None
    spot_probability: float | None  #: That a pixel of the background counts as strong.
    mode: Literal["gaussian", "empirical", "boxsum"] | None
    radii: Sequence[float] | None  #: Of the disc, the guard and the annulus.
    overlap: bool | None
    radial_background: bool | None


class LatticeOptions(TypedDict, total=False):
    cell: CellLike | None
    space_group: SpaceGroupLike | None


class StreamOptions(FrameOptions, LatticeOptions, total=False):
    max_crystals: int | None


class JobOptions(FrameOptions, LatticeOptions, total=False):
    refine_detector: bool | None
    auto_mask: bool | None  #: Look for hot pixels, shadows and ice rings.
    axis: Vector | None  #: These three are for sweeps.
    mosaicity: float | None
    sweep_flux: bool | None  #: Take each frame's background as its flux.
    observations: Path | None  #: These are files to write: Ewald's HDF5,
    csv: Path | None
    spots: Path | None
    partials: Path | None
    expt: Path | None  #: DIALS's two,
    refl: Path | None
    stream_file: Path | None  #: and CrystFEL's stream.


class IntegrationOptions(JobOptions, total=False):
    max_crystals: int | None
    keep_table: bool | None  #: Without it, memory does not grow with the stills, and the result's table is empty.


class ScalingOptions(TypedDict, total=False):
    """See docs/merge.md."""

    anomalous: bool | None
    reference: Path | None
    consistently_indexed: bool | None
    small_molecule: bool | None
    pool_wavelengths: bool | None
    min_partiality: float | None
    shells: int | Sequence[float] | None  #: How many, or their edges in Å.
    unmerged: bool | None  #: Keep the scaled observations, which two of the files need.
    flux: bool | None  #: These are on by default.
    scale: bool | None
    post_refine: bool | None
    absorption: bool | None
    reject: bool | None
    check_symmetry: bool | None


class MergingOptions(ScalingOptions, LatticeOptions, total=False):
    d_min: float | Literal["auto"] | None


class ProcessingOptions(JobOptions, ScalingOptions, total=False):
    pass


class GeometryOptions(TypedDict, total=False):
    """The first nine are the standard deviations of restraints, in mm, radians or strain. 0 holds a part fixed."""

    detector_shift: float | None
    distance: float | None
    detector_tilt: float | None
    detector_twist: float | None
    beam_tilt: float | None
    beam_turn: float | None
    axis: float | None
    orientation: float | None
    cell: float | None
    common_cell: bool | None
    scan_interval_deg: float | None  #: Lets a sweep's crystal vary between points this far apart.
    max_iterations: int | None


class RefinementOptions(MaskOptions, total=False):
    """See docs/refine.md."""

    columns: Sequence[str] | None  #: Of the reference: one, or an anomalous pair.
    d_min: float | None
    d_max: float | None
    cell: CellLike | None  #: What the cell is restrained to.
    domain_size: float | None  #: These four are starting values.
    mosaic_spread: float | None
    bandwidth: float | None
    divergence: tuple[float, float] | None
    spectrum: Path | None  #: Any of these five chooses the sampled model.
    energies: int | None
    mosaic_blocks: int | None
    oversample: int | None
    sensor_layers: int | None
    box_size: int | None
    read_noise: float | None
    max_evaluations: int | None
    auto_mask: bool | None
    free: float | None  #: For "shots": the share of the shoeboxes that is left out of the fit.
    groups: Sequence[Sequence[int]] | None  #: For "geometry": the panels that move together.
    anomalous: bool | None  #: For "amplitudes", like the next.
    mtz: Path | None  #: A file to write.
