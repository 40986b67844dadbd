"""A case as a dict becomes TOML, so that it has one reader, one set of defaults and one set of messages."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ewald import _ewald
from ewald._errors import InputError
from ewald._models import Experiment, write_experiments
from ewald._structures import StructureFactors
from ewald._tables import Table, columns_of, is_table

_MAX_DEPTH = 8


@dataclass(frozen=True)
class SideFile:
    """Stands for a file that a case names. `value` is what it was made from, and `owner` keeps the name valid."""

    name: str
    value: Any
    owner: Any = field(repr=False)


def _side_table(table: Any, place: str) -> SideFile:
    columns: Table = {key: column.copy() for key, column in columns_of(table, place).items()}
    native = _ewald.make_table(place, columns)
    return SideFile(native.name, columns, native)


def _side_experiment(experiment: Experiment) -> SideFile:
    file = tempfile.NamedTemporaryFile(prefix="ewald-", suffix=".expt")  # noqa: SIM115 - It lasts as long as the shot.
    write_experiments(file.name, experiment)
    return SideFile(file.name, experiment, file)


def _plain(value: Any, place: str, depth: int = 0) -> Any:
    """A copy in Python's own types."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{place}: it is nested too deeply")
    if isinstance(value, Mapping):
        return {str(key): _plain(own, f"{place}.{key}", depth + 1) for key, own in value.items() if own is not None}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "xhm"):  # gemmi's space group.
        return value.xhm()
    if hasattr(value, "parameters"):  # A cell of gemmi or cctbx.
        value = value.parameters() if callable(value.parameters) else value.parameters
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(own, place, depth + 1) for own in value]
    raise TypeError(f"{place}: expected a number, a string or a list, not {type(value).__name__}")


def _entry(value: Any, place: str) -> Any:
    if isinstance(value, SideFile):
        return value
    if isinstance(value, Experiment):
        return _side_experiment(value)
    if is_table(value) and not (isinstance(value, Mapping) and place == "detector.panel"):
        return _side_table(value, place)
    return _plain(value, place)


def normalized(case: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that no later change of the caller's objects reaches. A None stays, since it removes a key."""
    own: dict[str, Any] = {}
    for name, section in case.items():
        if isinstance(section, StructureFactors):
            section = section.as_case()
        elif isinstance(section, Experiment):
            section = {"file": section}
        if isinstance(section, Mapping):
            own[name] = {key: v if v is None else _entry(v, f"{name}.{key}") for key, v in section.items()}
        else:
            own[name] = section if section is None else _plain(section, name)
    return own


def original(case: Mapping[str, Any]) -> dict[str, Any]:
    """With the tables and the experiments in the place of their side files."""

    def value_of(value: Any) -> Any:
        if isinstance(value, SideFile):
            value = value.value
            return {key: np.copy(own) for key, own in value.items()} if isinstance(value, dict) else value
        return original(value) if isinstance(value, dict) else json.loads(json.dumps(value))

    return {key: value_of(value) for key, value in case.items()}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(_pairs(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_text, value)) + "]"
    if isinstance(value, float):
        return float.__repr__(value)
    text = json.dumps(value.name if isinstance(value, SideFile) else value, ensure_ascii=False)
    # TOML forbids DEL, and the reader counts the points of a line against deep keys.
    return text.replace("\x7f", "\\u007f").replace(".", "\\u002e")


def _pairs(table: Mapping[str, Any]) -> list[str]:
    return [f"{_text(str(key))} = {_text(value)}" for key, value in table.items() if value is not None]


def as_toml(case: Mapping[str, Any]) -> str:
    """Of a normalized case."""
    return "\n".join(_pairs(case))
