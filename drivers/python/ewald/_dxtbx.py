"""From and to dxtbx's models. They pass as DIALS's files, so they mean what those do."""

import json
from collections.abc import Sequence
from typing import Any

from ewald._jobs import read_observations, write_observations
from ewald._models import Experiment, read_experiments, scratch_file, write_experiments
from ewald._tables import Dataset


def _as_list(experiments: Any) -> Any:
    if hasattr(experiments, "as_file"):
        return experiments
    from dxtbx.model import ExperimentList

    return ExperimentList(list(experiments) if isinstance(experiments, list | tuple) else [experiments])


def _read_list(path: str) -> Any:
    from dxtbx.model.experiment_list import ExperimentListFactory

    with open(path, encoding="utf-8") as file:
        return ExperimentListFactory.from_dict(json.load(file), check_format=False)


def from_dxtbx(experiments: Any) -> list[Experiment]:
    """From an `ExperimentList` or an `Experiment` of dxtbx. Single models go into one with a beam and a detector."""
    with scratch_file("models.expt") as path:
        _as_list(experiments).as_file(path)
        return read_experiments(path)


def from_dials(experiments: Any, reflections: Any) -> Dataset:
    """From an `ExperimentList` and its integrated `flex.reflection_table`, for `merge`."""
    with scratch_file("integrated") as stem:
        _as_list(experiments).as_file(stem + ".expt")
        reflections.as_file(stem + ".refl")
        return read_observations(stem + ".expt", stem + ".refl")


def to_dxtbx(experiments: Experiment | Sequence[Experiment]) -> Any:
    """An `ExperimentList` of dxtbx, whose images are not opened."""
    with scratch_file("models.expt") as path:
        write_experiments(path, experiments)
        return _read_list(path)


def to_dials(observations: Dataset) -> tuple[Any, Any]:
    """An `ExperimentList` and its `flex.reflection_table`, from integrated reflections."""
    from dials.array_family import flex

    with scratch_file("integrated") as stem:
        write_observations([stem + ".expt", stem + ".refl"], observations)
        return _read_list(stem + ".expt"), flex.reflection_table.from_file(stem + ".refl")
