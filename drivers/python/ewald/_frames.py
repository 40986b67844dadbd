"""Detector frames, from files or from the caller's arrays, and streams of them."""

import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewald import _ewald
from ewald._arrays import Tensor, as_numpy, is_on_gpu
from ewald._engine import Path, workers
from ewald._errors import InputError
from ewald._models import (
    Beam,
    Crystal,
    Detector,
    Experiment,
    Scan,
    read_experiments,
    scratch_file,
    write_experiments,
)
from ewald._options import FileOptions, MaskOptions, StreamOptions
from ewald._tables import Table

#: In a decoded frame, the values of pixels that are masked and that are saturated.
MASKED, SATURATED = -(2**31), 2**31 - 1

#: One for all frames, one for each, or a file of them.
Geometry: TypeAlias = Experiment | Sequence[Experiment] | Path


@dataclass(frozen=True, eq=False)
class Frame:
    """One image with its models."""

    #: Whole numbers in detector units, as (slow, fast), or (panels, slow, fast) for panels below one another. An
    #: unsigned pixel of all ones is masked. On a GPU, all but int32 pass through the host.
    pixels: Tensor
    beam: Beam
    detector: Detector
    crystals: Sequence[Crystal] = ()  #: They are integrated as they are, and the frame is not indexed.
    mask: Tensor | None = None  #: Masks the pixels where it is not 0.

    def __post_init__(self) -> None:
        shape: Sequence[int] = getattr(self.pixels, "shape", ())
        if len(shape) == 3 and isinstance(self.detector, Detector):
            layout = [(own.image_x, own.image_y, own.height, own.width) for own in self.detector.panels]
            if layout == [(0, i * shape[1], shape[1], shape[2]) for i in range(shape[0])]:
                object.__setattr__(self, "pixels", self.pixels.reshape(-1, shape[2]))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def paths_of(value: Any) -> list[Path] | None:
    """None unless it is one path or several."""
    if _is_path(value):
        return [value]
    return list(value) if isinstance(value, list | tuple) and value and all(map(_is_path, value)) else None


def experiments_of(geometry: Geometry | None) -> Sequence[Experiment]:
    if isinstance(geometry, str | os.PathLike):
        return read_experiments(geometry)
    experiments: Sequence[Any] = [] if geometry is None else geometry if isinstance(geometry, Sequence) else [geometry]
    for own in experiments:
        if not isinstance(own, Experiment):
            raise TypeError(f"experiment: expected an Experiment, a list of them or a path, not {type(own).__name__}")
    return experiments


def _each_frame(images: Any, experiments: Sequence[Experiment], mask: Tensor | None) -> Iterator[Frame]:
    if isinstance(images, Frame) or len(getattr(images, "shape", ())) == 2:
        images = [images]
    if not isinstance(images, Iterable):
        raise TypeError(f"frames: expected paths, an array or an iterable of frames, not {type(images).__name__}")
    if len(experiments) > 1 and any(own.scan is not None for own in experiments):
        raise InputError("experiment: arrays take one sweep, or only stills")
    count = 0
    for count, image in enumerate(images, 1):
        if isinstance(image, Frame):
            yield image if mask is None or image.mask is not None else replace(image, mask=mask)
            continue
        if not experiments:
            raise InputError("experiment: arrays need one, for the beam and the detector")
        if 1 < len(experiments) < count:
            raise InputError(f"experiment: there are {len(experiments)}, but more frames")
        own = experiments[min(count, len(experiments)) - 1]
        if own.beam is None or own.detector is None:
            raise InputError("experiment: it needs a beam and a detector")
        yield Frame(
            image, own.beam, own.detector, [] if own.crystal is None or own.scan is not None else [own.crystal], mask
        )
    if len(experiments) > max(count, 1):
        raise InputError(f"experiment: there are {len(experiments)}, but {count} frames")


def _copy_of(array: Tensor, name: str) -> Tensor:
    if is_on_gpu(array):
        return array.clone() if hasattr(array, "clone") else array.copy()
    return as_numpy(array, name).copy()


def _kept(frame: Frame) -> Frame:
    """An iterator may fill the same array again."""
    return replace(frame, pixels=_copy_of(frame.pixels, "frames"))


class Frames:
    """Stills or sweeps that can be read again and again.

    Args:
        frames: The paths of CBF, SMV, NXmx or Eiger files or their folders; or an array of images; or any iterable of
            images or of `Frame`s. Arrays and lists are used where they lie, and must not change meanwhile. Other
            iterables are copied into memory; `stream` takes them one by one.
        experiment: For files, it replaces the headers' geometry. For images it gives theirs: one experiment for all, or
            one for each. One with a scan makes them a sweep.
        mask: For files, the path of a mask. For images, an array that is not 0 where pixels are bad.
        options: Corrections to the headers of files.
    """

    def __init__(
        self,
        frames: Any,
        experiment: Geometry | None = None,
        *,
        mask: Path | Tensor | None = None,
        **options: Unpack[FileOptions],
    ) -> None:
        if (paths := paths_of(frames)) is not None:
            with ExitStack() as stack:
                if experiment is not None and not _is_path(experiment):
                    path = stack.enter_context(scratch_file("experiment.expt"))
                    write_experiments(path, experiments_of(experiment))
                    experiment = path
                self._native = _ewald.open_frames(paths, {"experiment": experiment, "mask": mask, **options})
            return
        if experiment is None:
            experiment = getattr(frames, "experiment", None)  # Of a Recording, whose frames lack their scan.
        if options:
            raise TypeError(f"the option {next(iter(options))!r} is for files; for arrays, change the experiment")
        experiments = experiments_of(experiment)
        each = _each_frame(frames, experiments, mask)
        stays = isinstance(frames, list | tuple | Frame) or hasattr(frames, "shape")
        sweep = experiments[0] if experiments and experiments[0].scan is not None else None
        self._native = _ewald.hold_frames(each if stays else map(_kept, each), sweep)

    def __len__(self) -> int:
        return sum(count for count, _, _ in self._native.series())

    @property
    def numbers(self) -> NDArray[np.int64]:
        """What a table's column `frame` calls each: as its file does, or from 1, or from its scan's first."""
        return self._native.numbers()

    def places_of(self, numbers: ArrayLike) -> NDArray[np.intp]:
        """The index of the still that has each of these numbers."""
        own, wanted = self.numbers, np.asarray(numbers)
        if (absent := ~np.isin(wanted, own)).any():
            raise InputError(f"frames: none has the number {wanted[absent][0]}")
        return np.searchsorted(own, wanted)

    @property
    def scans(self) -> list[Scan]:
        """Of the sweeps. Stills have none."""
        return [replace(scan, has_axis=has_axis) for _, scan, has_axis in self._native.series() if scan]

    @property
    def sweeps(self) -> list["Frames"]:
        """Each by itself, for the steps that take one."""
        parts = [Frames.__new__(Frames) for _ in self.scans]
        for series, part in enumerate(parts):
            part._native = self._native.part(series)
        return parts

    def __getitem__(self, index: int) -> Frame:
        """Decodes a frame, counted from 0, to photons, `MASKED` or `SATURATED`. Its detector says so."""
        return self.decoded(index, {})

    def decoded(self, index: int, masks: MaskOptions) -> Frame:
        """The same with further masks."""
        place = range(len(self))[operator.index(index)]
        for series, (count, _, _) in enumerate(self._native.series()):
            if place < count:
                try:
                    return Frame(*self._native.decode(series, place, dict(masks)))
                except InputError as error:
                    raise InputError(f"frames[{index}]: {error}") from None
            place -= count
        raise AssertionError("the series hold all frames")

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))


def as_frames(frames: Any, experiment: Geometry | None = None) -> Frames:
    if not isinstance(frames, Frames):
        return Frames(frames, experiment)
    if experiment is not None:
        raise TypeError("experiment: these Frames already have their geometry")
    return frames


def write_frames(path: Path, frames: Any, experiment: Geometry | None = None) -> None:
    """Writes stills or one sweep in photons: as one NXmx file, or for a name like x_####.cbf as a file for each.

    A masked pixel lies below the trusted range, and a saturated one above. The header has no crystal and no mount.

    Args:
        frames: `Frames`, or what they take, like `experiment`.
    """
    _ewald.write_frames(as_frames(frames, experiment)._native, path)


@dataclass(frozen=True, eq=False)
class FrameResult:
    """What a stream finds on one frame."""

    index: int  #: From 0.
    damage: str  #: Why the frame has no results. Empty for a sound one.
    beam: Beam | None
    detector: Detector | None
    crystals: Sequence[Crystal]
    spots: Table
    reflections: Table  #: Every prediction. An intensity that could not be measured is NaN.
    is_hit: bool


def stream(
    frames: Any,
    experiment: Geometry | None = None,
    *,
    mask: Tensor | None = None,
    ahead: int | None = None,
    **options: Unpack[StreamOptions],
) -> Iterator[FrameResult]:
    """Finds spots on each still and, given a cell or crystals, indexes and integrates it. Yields the results in order.

    The geometry is taken as it is, and no defects are sought.

    Args:
        frames: What `Frames` takes, or `Frames`. An iterator is read on the caller's thread, and may be endless.
        experiment: As for `Frames`, like `mask`.
        ahead: How many frames of an iterator may be under way as the next is asked for, which bounds the memory. By
            default enough for all workers. With 0, no result waits for a later frame of a slow source.
    """
    if isinstance(frames, Frames) and mask is not None:
        raise TypeError("mask: give it to Frames")
    if paths_of(frames) is not None:
        frames, experiment = Frames(frames, experiment, mask=mask), None
    experiments = experiments_of(experiment)
    is_sweep = frames.scans if isinstance(frames, Frames) else any(own.scan is not None for own in experiments)
    if is_sweep and options.get("cell") is not None:
        raise InputError("frames: they are a sweep, and a stream indexes only stills; use integrate")
    if isinstance(frames, Frames):
        return _results(_ewald.Stream(dict(options), as_frames(frames, experiment)._native), iter(()), 0)
    cpus, gpus = workers()
    limit = 2 * cpus + 64 * gpus if ahead is None else operator.index(ahead)
    if limit < 0:
        raise InputError(f"ahead: it is {limit}, but must not be negative")
    source = _each_frame(frames, experiments, mask)
    return _results(_ewald.Stream(dict(options), None), source, limit)


def _results(native: "_ewald.Stream", source: Iterator[Frame], ahead: int) -> Iterator[FrameResult]:
    done = 0
    error = None
    try:
        for index in itertools.count():
            try:
                native.push(next(source), index)
            except StopIteration:
                break
            except Exception as raised:  # It comes after the results of the frames before.
                error = raised
                break
            while done <= index and (parts := native.pop(index - done >= ahead)) is not None:
                yield FrameResult(done, *parts)
                done += 1
        native.end_input()
        while (parts := native.pop(True)) is not None:
            yield FrameResult(done, *parts)
            done += 1
    finally:
        native.stop()
    if error:
        raise error
