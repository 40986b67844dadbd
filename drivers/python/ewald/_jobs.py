"""The whole jobs of ewald-integrate, ewald-merge and ewald-process."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, Unpack

from ewald import _ewald
from ewald._engine import Path
from ewald._errors import InputError
from ewald._frames import Geometry, as_frames, paths_of
from ewald._models import Cell, Verdict, scratch_file
from ewald._options import IntegrationOptions, MergingOptions, ProcessingOptions
from ewald._tables import Dataset, Table, TableLike, is_table, packed
from ewald._verdicts import judged

#: Called after each frame with the name of the pass, the frames done, and their number. What it raises ends the job.
Progress: TypeAlias = Callable[[str, int, int], object]

#: For each extension, the option of `integrate` that writes such a file.
_OUTPUTS = dict.fromkeys((".h5", ".hdf5", ".hdf", ".nxs"), "observations")
_OUTPUTS |= {".csv": "csv", ".refl": "refl", ".expt": "expt", ".stream": "stream_file"}


@dataclass
class Integrated(Dataset):
    """The experiments and their reflections, in photons."""

    counts: dict[str, int]  #: Of frames, unreadable ones, hits, indexed frames, crystals and spots.
    verdict: Verdict


@dataclass(frozen=True, eq=False)
class MergedSet:
    """The merged data of one wavelength."""

    wavelength: float  #: Å, or 0 if it is not known.
    table: Table  #: h, k and l in the CCP4 asymmetric unit, is_friedel_mate, d, intensity, sigma and count.
    shells: Table  #: The statistics. The last row is the whole set.
    observations: Table | None  #: On the common scale, with `unmerged=True`.


class Merged:
    """Merged intensities. With `anomalous=True`, each wavelength is a set of its own."""

    cell: Cell
    space_group: str
    d_min: float
    sets: Sequence[MergedSet]
    verdict: Verdict
    counts: dict[str, int]  #: Of `process`, as `Integrated` has them.

    def __init__(self, native: "_ewald.Merged", counts: dict[str, int]) -> None:
        self._native, self.counts = native, counts
        self.cell, self.space_group, self.d_min, sets, self.verdict = native.parts()
        self.sets = [MergedSet(*_ewald.data_set(native, i)) for i in range(sets)]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """As `ewald-merge --summary` writes it."""
        return dict(json.loads(self._native.summary() or "{}"))

    def _only_set(self) -> MergedSet:
        if len(self.sets) != 1:
            raise InputError(f"there are {len(self.sets)} data sets; see `sets`")
        return self.sets[0]

    @property
    def table(self) -> Table:
        """Of the only set."""
        return self._only_set().table

    @property
    def shells(self) -> Table:
        """Of the only set."""
        return self._only_set().shells

    def write(
        self,
        mtz: Path | None = None,
        *,
        unmerged_mtz: Path | None = None,
        xds_ascii: Path | None = None,
        csv: Path | None = None,
        statistics: Path | None = None,
        scales: Path | None = None,
        summary: Path | None = None,
    ) -> None:
        """Writes any of `ewald-merge`'s files. They appear together, or not at all."""
        unmerged = {"unmerged_mtz": unmerged_mtz, "xds_ascii": xds_ascii}
        tables = {"csv": csv, "statistics": statistics, "scales": scales, "summary": summary}
        self._native.write({"mtz": mtz, **unmerged, **tables})

    def to_gemmi(self) -> Any:
        """A `gemmi.Mtz`, with amplitudes and free-R flags."""
        import gemmi

        with scratch_file("merged.mtz") as path:
            self.write(path)
            return gemmi.read_mtz_file(path)


def _checked(progress: Progress | None) -> Progress | None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress: expected a function, not {type(progress).__name__}")
    return progress


def integrate(
    frames: Any,
    experiment: Geometry | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[IntegrationOptions],
) -> Integrated:
    """Finds spots, indexes them with a known cell and integrates, as `ewald-integrate` does.

    Args:
        frames: `Frames`, or what they take, like `experiment`.

    Raises:
        Failed: The verdict is that the result must not be used. No file is written then.
    """
    dataset, counts, verdict = _ewald.integrate(
        as_frames(frames, experiment)._native, _checked(progress), dict(options)
    )
    return judged(Integrated(dataset.experiments, dataset.table, counts, verdict), verdict)


def merge(observations: Dataset | TableLike | Path | Sequence[Path], **options: Unpack[MergingOptions]) -> Merged:
    """Scales and merges, as `ewald-merge` does.

    Args:
        observations: A dataset; or files; or a table with at least frame, h, k, l, intensity and sigma, for which
            the options give the cell and the space group. The space group "auto" is found from the intensities.

    Raises:
        Failed: The verdict is that the result must not be used.
    """
    own: Any = Dataset([], observations) if is_table(observations) else observations
    if (paths := paths_of(own)) is not None:
        native = _ewald.merge(None, paths, dict(options))
    else:
        experiments, entries, columns = packed(own, "observations")
        for key in ("h", "k", "l", "intensity", "sigma"):
            if key not in columns:
                raise InputError(f"observations: the column {key!r} is missing")
        native = _ewald.merge((experiments, entries, columns), None, dict(options))
    merged = Merged(native, {})
    return judged(merged, merged.verdict)


def process(
    frames: Any,
    experiment: Geometry | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[ProcessingOptions],
) -> Merged:
    """Takes a sweep, many wedges or stills to merged intensities, as `ewald-process` does.

    It finds the lattice, the space group and the resolution unless they are given, and keeps Friedel mates apart.

    Args:
        frames: `Frames`, or what they take, like `experiment`.

    Raises:
        Failed: The verdict is that the result must not be used. No file is written then.
    """
    merged = Merged(*_ewald.process(as_frames(frames, experiment)._native, _checked(progress), dict(options)))
    return judged(merged, merged.verdict)


def read_observations(*paths: Path) -> Dataset:
    """Reads integrated reflections: Ewald's HDF5, text tables, or DIALS's .refl with .expt."""
    return _ewald.read_observations(paths)


def write_observations(paths: Path | Sequence[Path], observations: Dataset) -> None:
    """Writes integrated reflections, which may have been edited. The files appear together, or not at all.

    Args:
        paths: Their extensions choose among Ewald's HDF5 (.h5), .csv, DIALS's .refl and .expt, and CrystFEL's .stream.
            Write a .refl and its .expt in one call, so that their identifiers agree.
        observations: Each experiment needs a crystal. The last three formats also need detectors, x and y.
    """
    if (listed := paths_of(paths)) is None:
        raise TypeError(f"paths: expected a path or a list of them, not {type(paths).__name__}")
    files: dict[str, Path] = {}
    for path in listed:
        if (option := _OUTPUTS.get(os.path.splitext(path)[1].lower())) is None:
            raise InputError(f"paths: {os.fspath(path)} must end in one of {', '.join(_OUTPUTS)}")
        if option in files:
            raise InputError(f"paths: {os.fspath(files[option])} and {os.fspath(path)} are of one format")
        files[option] = path
    _ewald.write_dataset(packed(observations, "observations"), files)
