"""Shots, structure factors and collocation as functions of PyTorch's autograd.

Each backward pass is a vector-Jacobian product in the engine's tasks, so any loss works and no Jacobian is stored.
Results are in double precision, on the device of the inputs. There are no second derivatives.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd.function import once_differentiable

from ewald import _ewald
from ewald._arrays import Floats, as_numpy
from ewald._errors import InputError
from ewald._shots import Shot
from ewald._structures import Structure
from ewald.grid import TaskList

__all__ = ["Factors", "Reflections", "collocate", "reflections", "simulate", "structure_factors"]


def _real(value: Any, name: str) -> torch.Tensor:
    """In double precision. Autograd follows the conversion."""
    tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(as_numpy(value, name)))
    if tensor.is_complex():
        raise TypeError(f"{name}: it holds {tensor.dtype}, but must hold real numbers")
    return tensor if tensor.dtype == torch.float64 else tensor.to(torch.float64)


def _device_of(*values: Any) -> torch.device:
    """The first GPU among them, or else the host."""
    devices = (value.device for value in values if isinstance(value, torch.Tensor) and value.device.type != "cpu")
    return next(devices, torch.device("cpu"))


def _numpy(tensor: torch.Tensor) -> NDArray[Any]:
    array: NDArray[Any] = tensor.numpy(force=True)
    return array


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """As DLPack can export it, and tasks can read it."""
    return tensor.detach().resolve_neg().contiguous()


def _rows_of(name: str, steps: torch.Tensor, shots: int | None) -> tuple[int, int]:
    """A row for each shot or one for all, with a column for each panel or one for all."""
    if steps.ndim == 0:
        return 1, 1
    shape = (1, *steps.shape) if shots is None else tuple(steps.shape)
    if len(shape) > (2 if name.startswith("panel_") else 1) or shape[0] not in (1, shots):
        wanted = "one number" + ("" if shots is None else f", or one for each of the {shots} shots")
        panels = ", with an optional last dimension for the panels" if name.startswith("panel_") else ""
        raise InputError(f"{name}: its shape is {tuple(steps.shape)}, but it takes {wanted}{panels}")
    rows, columns = (*shape, 1)[:2]
    return rows, columns


#: The shape and the device of each of several tensors. If all are alike, they move in one copy and few operations.
_Forms: TypeAlias = list[tuple[torch.Size, torch.device]]


def _joined(tensors: Sequence[torch.Tensor], forms: _Forms) -> Floats:
    if forms and forms.count(forms[0]) == len(forms):
        return _numpy(torch.stack(tensors)).ravel()
    if len({device for _, device in forms}) == 1:
        return _numpy(torch.cat([tensor.reshape(-1) for tensor in tensors]))
    return np.concatenate([np.zeros(0), *(_numpy(tensor).ravel() for tensor in tensors)])


def _parted(values: Floats, forms: _Forms) -> Sequence[torch.Tensor]:
    if not forms:
        return []
    whole = torch.from_numpy(values).to(forms[0][1])
    if forms.count(forms[0]) == len(forms):
        return tuple(whole.view(len(forms), *forms[0][0]).unbind())
    parts = whole.split([math.prod(shape) for shape, _ in forms])
    return [part.view(shape).to(device) for part, (shape, device) in zip(parts, forms, strict=True)]


class _Images(torch.autograd.Function):
    """All shots' pixels in a row. It is the graph's only node, since each costs as much as a small kernel."""

    @staticmethod
    def forward(
        ctx: Any,
        shots: list[Shot],
        rows: dict[str, tuple[int, int]],
        device: torch.device,
        amplitudes: torch.Tensor | None,
        *steps: torch.Tensor,
    ) -> Any:
        ctx.forms = [(own.shape, own.device) for own in steps]
        ctx.amplitudes = None if amplitudes is None else [(amplitudes.shape, amplitudes.device)]
        values = None if amplitudes is None else np.atleast_2d(_numpy(amplitudes))
        cases = [shot._case for shot in shots]
        ctx.batch = _ewald.make_batch(cases, list(rows), list(rows.values()), _joined(steps, ctx.forms), values)
        pixels = torch.empty(sum(math.prod(shot.shape) for shot in shots), dtype=torch.float64, device=device)
        _ewald.batch_forward(ctx.batch, pixels)
        return pixels

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: torch.Tensor) -> Any:
        wanted = ctx.needs_input_grad[4:] + (() if ctx.amplitudes is None else ctx.needs_input_grad[3:4])
        by_steps, by_values = _ewald.batch_backward(ctx.batch, _plain(weights), wanted)
        by_amplitudes = None if by_values is None else _parted(by_values, ctx.amplitudes)[0]
        return None, None, None, by_amplitudes, *_parted(by_steps, ctx.forms)


@overload
def simulate(shots: Shot, amplitudes: Any = None, *, device: Any = None, **shifts: Any) -> torch.Tensor: ...
@overload
def simulate(
    shots: Sequence[Shot], amplitudes: Any = None, *, device: Any = None, **shifts: Any
) -> torch.Tensor | list[torch.Tensor]: ...
def simulate(
    shots: Shot | Sequence[Shot], amplitudes: Any = None, *, device: Any = None, **shifts: Any
) -> torch.Tensor | list[torch.Tensor]:
    """The photons that the crystal scatters into each pixel, without background or noise.

    Args:
        shots: One shot, or a batch.
        amplitudes: They replace the values of the reflection table, so for a table of intensities they are those. One
            for each row, in the order of `reflections`; a batch also takes such a list for each shot.
        device: Of the result. By default the inputs'.
        shifts: How far each named parameter moves from the shot's own value, as in `misset_x=turn`: one number, or
            one for each shot. A parameter of the panels may have a last dimension for those.

    Returns:
        A shot's image. For a batch the images stacked, or a list if their shapes differ.
    """
    batch = list(shots) if isinstance(shots, Sequence) else [shots]
    if not batch or not all(isinstance(shot, Shot) for shot in batch):
        raise TypeError("shots: expected an ewald.Shot, or a list of at least one")
    steps = {name: _real(value, name) for name, value in shifts.items()}
    rows = {name: _rows_of(name, own, None if isinstance(shots, Shot) else len(batch)) for name, own in steps.items()}
    values = None if amplitudes is None else _real(amplitudes, "amplitudes")
    target = _device_of(values, *steps.values()) if device is None else torch.device(device)
    pixels = _Images.apply(batch, rows, target, values, *steps.values())
    shapes = [shot.shape for shot in batch]
    if isinstance(shots, Shot):
        return pixels if len(shapes[0]) == 1 else pixels.view(shapes[0])
    if len(set(shapes)) == 1:
        return pixels.view(len(batch), *shapes[0])
    return [image.view(shape) for image, shape in zip(pixels.split(list(map(math.prod, shapes))), shapes, strict=True)]


class Reflections(NamedTuple):
    """The rows of a shot's reflection table. `hkl` is None for a text table or one from arrays, whose order is kept."""

    hkl: NDArray[np.int32] | None
    values: torch.Tensor


def reflections(shot: Shot) -> Reflections:
    """The amplitudes or intensities that the shot has, as `simulate` takes them."""
    if not isinstance(shot, Shot):
        raise TypeError(f"shot: expected an ewald.Shot, not {type(shot).__name__}")
    hkl, values = _ewald.reflections_of(shot._case)
    return Reflections(hkl, torch.from_numpy(values))


class Factors(NamedTuple):
    """Complex structure factors of the CCP4 asymmetric unit: `plus` is F(h), and `minus` is F(−h)."""

    hkl: NDArray[np.int32]
    plus: torch.Tensor
    minus: torch.Tensor


class _Factors(torch.autograd.Function):
    """The indices, F(h) and F(−h), from tensors on the host."""

    @staticmethod
    def forward(ctx: Any, structure: Structure, options: dict[str, Any], *atoms: torch.Tensor) -> Any:
        position, occupancy, b_factor = (_numpy(values).copy() for values in atoms)
        u = structure.u
        if u is not None:
            u = np.asarray(u) + (b_factor - np.asarray(structure.b_factor))[:, None, None] * np.eye(3) / (
                8 * math.pi**2
            )
        ctx.structure = dataclasses.replace(structure, position=position, occupancy=occupancy, b_factor=b_factor, u=u)
        ctx.factors = _ewald.structure_factors(ctx.structure, options)
        table = ctx.factors.parts()[2]
        hkl = torch.from_numpy(np.column_stack([table["h"], table["k"], table["l"]]))
        ctx.mark_non_differentiable(hkl)
        minus = table["minus"] if "minus" in table else table["plus"].conj()
        return hkl, torch.from_numpy(table["plus"]), torch.from_numpy(minus)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: None, by_plus: torch.Tensor, by_minus: torch.Tensor) -> Any:
        gradients = _ewald.factors_backward(ctx.factors, ctx.structure, _numpy(by_plus), _numpy(by_minus))
        return None, None, *map(torch.from_numpy, gradients)


def structure_factors(
    structure: Structure,
    d_min: float,
    *,
    position: Any = None,
    occupancy: Any = None,
    b_factor: Any = None,
    energy_eV: float | None = None,
    solvent: bool = False,
    k_sol: float | None = None,
    b_sol: float | None = None,
    summation: Literal["automatic", "fft", "direct"] = "automatic",
) -> Factors:
    """The structure factors of atoms. The options after `b_factor` are those of `ewald.structure_factors`.

    Args:
        position: In Å, with a row for each atom. These three replace the structure's own.
        b_factor: In Å². An atom with a tensor gains its change from the structure's as an isotropic part.
        solvent: Its mask follows the atoms in steps, so the derivatives take it as fixed.
        summation: "direct" is exact and smooth. "fft" is good to 5e-5, and much faster for all but a few atoms.
            "automatic" is direct up to 10⁵ atoms times reflections times operations.
    """
    if not isinstance(structure, Structure):
        raise TypeError(f"structure: expected an ewald.Structure, not {type(structure).__name__}")
    atoms = []
    for name, given in {"position": position, "occupancy": occupancy, "b_factor": b_factor}.items():
        own = getattr(structure, name)
        atoms.append(_real(own if given is None else given, name).cpu())
        if atoms[-1].shape != np.shape(own):
            raise InputError(f"{name}: its shape is {tuple(atoms[-1].shape)}, but must be {np.shape(own)}")
    options = {"d_min": d_min, "energy_eV": energy_eV, "solvent": solvent, "k_sol": k_sol, "b_sol": b_sol}
    hkl, plus, minus = _Factors.apply(structure, options | {"summation": summation}, *atoms)
    device = _device_of(position, occupancy, b_factor)
    return Factors(hkl.numpy(), plus.to(device), minus.to(device))


class _Grids(torch.autograd.Function):
    """`tasks` has its atoms at the positions already. Integration is the adjoint of collocation."""

    @staticmethod
    def forward(ctx: Any, tasks: TaskList, tau: bool, pab: torch.Tensor, _positions: torch.Tensor | None) -> Any:
        ctx.tasks, ctx.tau = tasks, tau
        ctx.save_for_backward(pab)
        grids = [pab.new_empty(shape) for shape in tasks.shapes]
        tasks.collocate(_plain(pab), "DADB" if tau else "AB", out=grids)
        return tuple(grids)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *weights: torch.Tensor) -> Any:
        (pab,) = ctx.saved_tensors
        hab = pab.new_empty(pab.shape)
        potentials = [_plain(level) for level in weights]
        forces = ctx.tasks.integrate(
            potentials, _plain(pab), tau=ctx.tau, forces=ctx.needs_input_grad[3], out=hab
        ).forces
        by_pab = hab * torch.from_numpy(ctx.tasks.layout.weights).to(hab.device) if ctx.needs_input_grad[2] else None
        return None, None, by_pab, None if forces is None else torch.from_numpy(forces)


def _have_same_blocks(a: TaskList, b: TaskList) -> bool:
    return np.array_equal(a.layout.rows, b.layout.rows) and np.array_equal(a.layout.columns, b.layout.columns)


def collocate(tasks: TaskList, matrix: Any, positions: Any = None, *, tau: bool = False) -> tuple[torch.Tensor, ...]:
    """The density on each level. `tasks.to_finest` adds the levels up.

    Args:
        matrix: The whole density matrix, or its blocks as `pab`.
        positions: In bohr, for `tasks.moved`. By default the list's own.
        tau: The kinetic energy density instead.
    """
    if not isinstance(tasks, TaskList):
        raise TypeError(f"tasks: expected an ewald.grid.TaskList, not {type(tasks).__name__}")
    values = _real(matrix, "matrix").to(_device_of(matrix, positions))
    if positions is not None:
        positions = _real(positions, "positions").cpu()
        if not np.array_equal(_numpy(positions), tasks.positions):
            before, tasks = tasks, tasks.moved(_numpy(positions))
            if values.ndim == 1 and not _have_same_blocks(before, tasks):
                raise InputError("matrix: at these positions other atoms meet, so give the whole matrix")
    grids: tuple[torch.Tensor, ...] = _Grids.apply(
        tasks, bool(tau), values if values.ndim == 1 else tasks.pack(values), positions
    )
    return grids
