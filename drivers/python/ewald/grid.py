"""Products of Gaussians on the levels of a multigrid, and potentials back to a matrix. Lengths are in bohr."""

import os
import sys
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ewald import _ewald
from ewald._arrays import Floats, Tensor, as_numpy, on_host
from ewald._engine import Path
from ewald._errors import InputError

__all__ = ["Integrals", "Layout", "TaskList", "read_dump", "read_input"]


class Integrals(NamedTuple):
    """What `TaskList.integrate` gives. `forces` is the gradient of the energy. What was not asked for is None."""

    hab: Tensor
    forces: Floats | None
    virial: Floats | None


class Layout(NamedTuple):
    """What each element of `pab` and `hab` stands for in the whole matrix of `functions` rows and columns.

    `weights` is how often collocation counts it: 1 within an atom, 2 between two, and 0 outside every block.
    """

    functions: int
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]
    weights: Floats


def read_dump(path: Path) -> dict[str, Any]:
    """A call that CP2K made, under the names of the input file's datasets, such as `blocks/pab` and `potential/0`."""
    return _ewald.read_grid_dump(path)


def read_input(path: Path, potentials: bool = False) -> dict[str, Any]:
    """The same from an HDF5 input of `ewald-grid`, or from a `.task` file of CP2K.

    Args:
        potentials: Also reads those. Without them, a `.task` file's `pab` includes `rscale`, for collocation.
    """
    return _ewald.read_grid_input(path, bool(potentials))


def _datasets(arrays: Mapping[str, Any], group: str = "") -> dict[str, NDArray[Any]]:
    found: dict[str, NDArray[Any]] = {}
    for key, value in arrays.items():
        name = f"{group}{key}"
        if name.split("/")[0] not in ("orthorhombic", "atoms", "basis", "levels", "tasks", "blocks"):
            continue
        if isinstance(value, Mapping):
            found |= _datasets(value, name + "/")
        else:
            array = as_numpy(value, name)
            found[name] = on_host(array, name, np.int32 if array.dtype.kind in "biu" else np.float64)
    return found


def _is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _with_shape(value: Any, name: str, shape: tuple[int, ...]) -> Any:
    """A tensor of PyTorch stays one, so that autograd follows it."""
    array = value if _is_torch(value) else on_host(value, name, np.float64)
    if tuple(array.shape) != shape:
        raise InputError(f"{name}: its shape is {tuple(array.shape)}, but must be {shape}")
    return array


def _fft_of(array: Any) -> Any:
    return sys.modules["torch"].fft if _is_torch(array) else np.fft


def _waves(shape: tuple[int, ...]) -> tuple[NDArray[Any], ...]:
    """Where a grid's plane waves lie in its transform or a finer grid's. Those at its Nyquist limit are left out."""
    return np.ix_(*(np.arange(-((points - 1) // 2), (points + 1) // 2) for points in shape))


class TaskList:
    """The products of primitive Gaussians that a density or a matrix consists of. It is immutable and thread-safe."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        """From the datasets of `ewald-grid`'s input file, by their full names or in nested mappings.

        `orthorhombic` is one of them. `blocks/pab` is optional, and gives only the length of the matrices.
        """
        self._list = self._from_arrays(arrays, "arrays")

    @staticmethod
    def _from_arrays(arrays: Mapping[str, Any], source: str) -> _ewald.GridList:
        if not isinstance(arrays, Mapping):
            raise TypeError(f"arrays: expected a mapping from names to arrays, not {type(arrays).__name__}")
        return _ewald.grid_from_arrays({"blocks/pab": np.zeros(0)} | _datasets(arrays), source)

    @classmethod
    def _around(cls, native: _ewald.GridList) -> Self:
        tasks = cls.__new__(cls)
        tasks._list = native
        return tasks

    @classmethod
    def from_dump(cls, path: Path) -> Self:
        """From a call that CP2K made. `read_dump` also gives its matrix and potentials."""
        return cls._around(cls._from_arrays(read_dump(path), os.fspath(path)))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """From an HDF5 input of `ewald-grid`, or a `.task` file. `read_input` also gives its matrix and potentials."""
        return cls._around(_ewald.grid_from_file(path))

    @classmethod
    def from_atoms(
        cls,
        elements: Sequence[Hashable],
        positions: ArrayLike,
        cell: ArrayLike,
        basis: Mapping[Any, Sequence[Any]],
        cutoff: float,
        *,
        periodic: bool = True,
        levels: int | None = None,
        relative_cutoff: float | None = None,
        precision: float | None = None,
    ) -> Self:
        """The list of the Γ point. Its functions are normalised real solid harmonics, in PySCF's order.

        Args:
            elements: For each atom, its key in `basis`.
            positions: In bohr, with a row for each atom.
            cell: Its axes as rows, in bohr.
            basis: For each element its shells as PySCF lists them, each `[l, [exponent, coefficient, ...], ...]`.
            cutoff: The energy of the finest level's plane waves, in Ry.
            periodic: If not, atoms pair with no images, though tails still wrap around the grids.
            levels: By default 4. Each has a third of the cutoff of the one before.
            relative_cutoff: By default 60. A product goes to the coarsest level with this times its sharpness.
            precision: By default 1e-10. A product of two primitives ends where it is below this.
        """
        if not isinstance(basis, Mapping):
            raise TypeError(f"basis: expected a mapping from elements to shells, not {type(basis).__name__}")
        try:
            kind_of = {element: kind for kind, element in enumerate(dict.fromkeys(elements))}
        except TypeError as error:
            raise TypeError(f"elements: expected a key of the basis for each atom: {error}") from None
        if missing := [element for element in kind_of if element not in basis]:
            raise InputError(f"basis: it has no entry for {missing[0]!r}")
        bases = {f"basis[{element!r}]": basis[element] for element in kind_of}
        options = {"periodic": periodic, "cutoff": cutoff, "levels": levels, "relative_cutoff": relative_cutoff}
        kinds = [kind_of[element] for element in elements]
        return cls._around(_ewald.grid_from_atoms(kinds, positions, cell, bases, options | {"precision": precision}))

    def moved(self, positions: ArrayLike) -> Self:
        """The list with its atoms elsewhere.

        One from atoms is built anew, and may have other blocks. Any other keeps its tasks and their radii, which
        suits small moves.
        """
        return self._around(_ewald.grid_moved(self._list, positions))

    def arrays(self) -> dict[str, Any]:
        """A copy of the list, as the constructor takes it."""
        return self._list.arrays(True)

    def write(self, path: Path, pab: Tensor, potentials: Sequence[Tensor] | None = None) -> None:
        """Writes an HDF5 input of `ewald-grid`."""
        _ewald.write_grid_input(self._list, path, pab, potentials)

    def __len__(self) -> int:
        return self._list.task_count

    @cached_property
    def _outline(self) -> dict[str, Any]:
        return self._list.arrays(False)

    @property
    def matrix_size(self) -> int:
        """The length of `pab` and `hab`."""
        return self._list.matrix_size

    @property
    def positions(self) -> Floats:
        return np.array(self._outline["atoms/position"])

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Each level's. The last index runs along the cell's first axis."""
        return [tuple(points[::-1]) for points in self._outline["levels/npts_local"].tolist()]

    @property
    def volume_elements(self) -> list[float]:
        """Each level's, in bohr³."""
        return [abs(float(np.linalg.det(steps))) for steps in self._outline["levels/dh"]]

    @cached_property
    def layout(self) -> Layout:
        return Layout(*self._list.layout())

    def collocate(self, pab: Tensor, function: str = "AB", *, out: Sequence[Tensor] | None = None) -> list[Tensor]:
        """The density, or another of CP2K's 35 functions, as one grid for each level.

        Args:
            pab: The blocks of the density matrix, on the host or a GPU. `pack` takes them from a whole matrix.
            function: Such as "DADB", the kinetic energy density.
            out: Contiguous float64 arrays of `shapes`, on the host or a GPU. By default new ones of NumPy.
        """
        return _ewald.grid_collocate(self._list, pab, function, out)

    def integrate(
        self,
        potentials: Sequence[Tensor],
        pab: Tensor | None = None,
        *,
        tau: bool = False,
        forces: bool = False,
        virial: bool = False,
        out: Tensor | None = None,
    ) -> Integrals:
        """The blocks of a potential's matrix.

        Args:
            potentials: One for each level, times its volume element, on the host or a GPU.
            pab: The blocks of the density matrix, which only `forces` and `virial` need.
            tau: Integrates ½ ∇a·∇b in place of a·b.
            out: A contiguous float64 array for `hab`, on the host or a GPU.
        """
        return Integrals(
            *_ewald.grid_integrate(self._list, potentials, pab, out, bool(tau), bool(forces), bool(virial))
        )

    def pack(self, matrix: Tensor) -> Tensor:
        """`pab` from the symmetric part of a whole matrix, of NumPy or PyTorch."""
        functions, rows, columns, _ = self.layout
        whole = _with_shape(matrix, "matrix", (functions, functions))
        return (whole[rows, columns] + whole[columns, rows]) / 2

    def unpack(self, hab: ArrayLike) -> Floats:
        """The whole symmetric matrix. Blocks of the same two atoms add up."""
        functions, rows, columns, weights = self.layout
        values = _with_shape(as_numpy(hab, "hab"), "hab", weights.shape)
        upper = np.bincount(rows * functions + columns, values * weights / 2, functions**2).reshape(
            functions, functions
        )
        return np.asarray(upper + upper.T, np.float64)

    def overlap(self) -> Floats:
        """The overlap matrix, as the grids integrate it."""
        ones = [np.full(shape, volume) for shape, volume in zip(self.shapes, self.volume_elements, strict=True)]
        return self.unpack(self.integrate(ones).hab)

    def _nested_shapes(self) -> list[tuple[int, ...]]:
        period, stored, shift = (self._outline[f"levels/{key}"] for key in ("npts_global", "npts_local", "shift_local"))
        cells = period[:, :, None] * self._outline["levels/dh"]
        is_whole = len(period) > 0 and (period == stored).all() and not (shift % period).any()
        if not (is_whole and (period <= period[0]).all() and np.allclose(cells, cells[0])):
            raise InputError("the levels must each hold the whole of one cell from its origin, with the finest first")
        return self.shapes

    def to_finest(self, grids: Sequence[Tensor]) -> Tensor:
        """The sum of all levels on the first, by Fourier interpolation in NumPy or PyTorch."""
        shapes = self._nested_shapes()
        if not isinstance(grids, Sequence):
            raise TypeError(f"grids: expected a list with one for each level, not {type(grids).__name__}")
        if len(grids) != len(shapes):
            raise InputError(f"grids: there are {len(grids)}, but the list has {len(shapes)} levels")
        levels = [_with_shape(grids[level], f"grids[{level}]", shape) for level, shape in enumerate(shapes)]
        fft = _fft_of(levels[0])
        total = fft.fftn(levels[0], norm="forward")
        for values, shape in zip(levels[1:], shapes[1:], strict=True):
            total[_waves(shape)] += fft.fftn(values, norm="forward")[_waves(shape)]
        return fft.ifftn(total, norm="forward").real

    def from_finest(self, potential: ArrayLike) -> list[Floats]:
        """What `integrate` takes, from a potential's values on the first level."""
        shapes = self._nested_shapes()
        levels = [_with_shape(as_numpy(potential, "potential"), "potential", shapes[0])]
        spectrum = np.fft.fftn(levels[0], norm="forward")
        for shape in shapes[1:]:
            part = np.zeros(shape, complex)
            part[_waves(shape)] = spectrum[_waves(shape)]
            levels.append(np.fft.ifftn(part, norm="forward").real)
        return [volume * values for volume, values in zip(self.volume_elements, levels, strict=True)]
