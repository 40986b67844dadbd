"""Diffraction: pixels, their derivatives and their likelihood. docs/simulate.md has the model and the case's keys."""

import os
import pathlib
import tomllib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ewald import _ewald
from ewald._arrays import Floats, Tensor
from ewald._case_text import as_toml, normalized, original
from ewald._engine import Path, workers
from ewald._errors import InputError
from ewald._models import Experiment, SpaceGroupLike

#: Of these keys a table takes only one, so a new one replaces the others.
_ALTERNATIVES = {
    "beam": [{"wavelength_A", "energy_eV", "spectrum"}, {"fluence_per_um2", "flux_per_s", "photons"}],
    "crystal": [{"orientation", "orientation_deg"}, {"ncells", "domain_size_A"}],
    "mosaic": [{"blocks", "file"}],
    "structure_factors": [{"point_group", "space_group"}, {"file", "model"}],
    "diffuse": [{"gamma_A", "gamma_cells"}],
    "pixels": [{"list", "shoeboxes"}],
    "likelihood": [{"file", "frame"}],
}


class Shot:
    """One exposure, read and validated. It is immutable, and its tables go to each device once.

    Args:
        case: The path of a case file, or a dict with its keys. In a dict, a table of columns may stand for a text
            file, an `Experiment` for `experiment`, and `StructureFactors` for `structure_factors`.
    """

    def __init__(self, case: Path | Mapping[str, Any]) -> None:
        if isinstance(case, Mapping):
            self._read("case", normalized(case), None)
        elif isinstance(case, str | os.PathLike):
            self._case = _ewald.read_case(case, None, None)
            self._name = os.path.abspath(case)
            self._text = pathlib.Path(case).read_bytes() if os.path.isfile(case) else None
        else:
            raise TypeError(f"case: expected a path, a dict or a Shot, not {type(case).__name__}")

    def _read(self, name: str, keys: dict[str, Any], parent: "_ewald.Case | None") -> None:
        self._name, self._keys = name, keys
        self._case = _ewald.read_case(name, as_toml(keys), parent)

    @cached_property
    def _keys(self) -> dict[str, Any]:
        if self._text is not None:
            with suppress(ValueError):
                return tomllib.loads(self._text.decode("utf-8-sig"))
        raise InputError(f"{self._name}: only a plain file in UTF-8 gives its keys back")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its image: (panels, slow, fast), or one dimension for a list of pixels."""
        return self._case.shape

    def as_dict(self) -> dict[str, Any]:
        """Its keys as they were given."""
        return original(self._keys)

    def replace(self, **tables: Any) -> "Shot":
        """A shot with some keys changed, as in `shot.replace(crystal={"ncells": 20})`. None removes a key or a table.

        Unless it names a file, it shares the side files that stay, which are then neither read nor sent again.
        """
        keys, folder, names_file = dict(self._keys), os.path.dirname(self._name), False
        for name, changes in normalized(tables).items():
            texts = [own for own in changes.values() if isinstance(own, str)] if isinstance(changes, dict) else []
            names_file |= any(os.path.isfile(os.path.join(folder, own)) for own in texts)  # It may have been rewritten.
            old = keys.get(name)
            if isinstance(old, dict) and isinstance(changes, dict) and isinstance(tables[name], Mapping):
                given = {key for key, value in changes.items() if value is not None}
                outdated = {key for group in _ALTERNATIVES.get(name, ()) if group & given for key in group}
                changes = {key: value for key, value in old.items() if key not in outdated} | changes
            keys[name] = changes
        return _shot_of(self._name, keys, None if names_file else self._case)

    def experiment(self, space_group: SpaceGroupLike = "P 1") -> Experiment:
        """Its beam, detector and crystal, as the processing of a still takes them."""
        return _ewald.experiment_of(self._case, space_group)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._name, self.as_dict())


def _shot_of(name: str, keys: dict[str, Any], parent: "_ewald.Case | None") -> Shot:
    shot = Shot.__new__(Shot)
    shot._read(name, keys, parent)
    return shot


def _unpickled(name: str, case: dict[str, Any]) -> Shot:
    return _shot_of(name, normalized(case), None)


Case: TypeAlias = Path | Mapping[str, Any] | Shot


def as_shot(case: Case) -> Shot:
    return case if isinstance(case, Shot) else Shot(case)


@dataclass(frozen=True)
class Likelihood:
    """The negative log-likelihood of the observed pixels."""

    target: float
    derivatives: dict[str, Any]  #: By parameter: a number, or for `panel_*` an array with one for each panel.
    scale_gradient: Floats | None  #: By the scale factors, as (channels, rows).
    scale_hessian: Floats | None
    scale_index: NDArray[np.int32] | None  #: The rows' indices, if they come from MTZ or mmCIF.


class Simulation:
    """What `simulate` gives. The arrays are views of the engine's own, in the shape of the shot."""

    def __init__(self, native: "_ewald.Simulation") -> None:
        self._native = native

    @property
    def image(self) -> Floats:
        """In photons."""
        return self._native.image()

    @property
    def derivatives(self) -> dict[str, Floats]:
        """By parameter, per unit of its key."""
        return self._native.derivatives(False)

    @property
    def curvatures(self) -> dict[str, Floats]:
        """The second derivatives of the parameters that have one."""
        return self._native.derivatives(True)

    @property
    def means(self) -> dict[str, Floats]:
        """With `output.means`: each pixel's mean wavelength, h, k and l."""
        return self._native.means()

    @property
    def solid_angle_polarization(self) -> Floats | None:
        return self._native.solid_angle_polarization()

    @property
    def likelihood(self) -> Likelihood | None:
        """If the case has observed pixels."""
        parts = self._native.likelihood()
        return None if parts is None else Likelihood(*parts)

    def write(self, path: Path) -> None:
        """Writes the HDF5 file of `ewald-simulate -o`."""
        _ewald.write_simulation(self._native, path, False)

    def write_png(self, path: Path) -> None:
        """Draws the image over five decades, with the panels where they lie."""
        _ewald.write_simulation(self._native, path, True)


def _names(derivatives: str | Sequence[str] | None) -> Sequence[str] | None:
    return [derivatives] if isinstance(derivatives, str) else derivatives


def simulate(
    case: Case, *, derivatives: str | Sequence[str] | None = None, curvatures: bool | None = None
) -> Simulation:
    """Computes the photons in each pixel.

    Args:
        case: A path or a dict is read at every call, so make a `Shot` of one that is used again.
        derivatives: Parameters such as "misset_x" or "ncells", in the place of the case's.
        curvatures: Whether to add their second derivatives.
    """
    return Simulation(_ewald.submit(as_shot(case)._case, _names(derivatives), curvatures, True))


def simulate_into(case: Case, out: Tensor) -> None:
    """Writes the image into the caller's array of float64 or float32, on the host or on a GPU. It may be strided."""
    _ewald.simulate_into(as_shot(case)._case, out)


def simulate_each(
    cases: Iterable[Case], *, derivatives: str | Sequence[str] | None = None, curvatures: bool | None = None
) -> Iterator[Simulation]:
    """Yields what `simulate` gives for each case, in order. Two shots for each worker are under way meanwhile."""
    if isinstance(cases, str | os.PathLike | Mapping | Shot):
        raise TypeError("cases: expected several cases, not one")
    pending: deque[_ewald.Simulation] = deque()

    def oldest() -> Simulation:
        native = pending.popleft()
        native.wait()
        return Simulation(native)

    try:
        for case in cases:
            pending.append(_ewald.submit(as_shot(case)._case, _names(derivatives), curvatures, False))
            if len(pending) >= 2 * sum(workers()):
                yield oldest()
        while pending:
            yield oldest()
    finally:
        for native in pending:
            native.cancel()
