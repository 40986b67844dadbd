"""Atoms and structure factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewald import _ewald
from ewald._arrays import on_host
from ewald._engine import Path
from ewald._errors import InputError
from ewald._models import Cell, CellLike, SpaceGroupLike, scratch_file
from ewald._tables import Table


@dataclass(frozen=True, eq=False)
class Structure:
    """The neutral atoms of an asymmetric unit. Occupancies allow for special positions, as in the Protein Data Bank."""

    cell: CellLike
    space_group: SpaceGroupLike
    atomic_number: ArrayLike
    position: ArrayLike  #: (atoms, 3) in Å, with a along x and b in the xy plane.
    occupancy: ArrayLike
    b_factor: ArrayLike  #: Å²
    u: ArrayLike | None = None  #: (atoms, 3, 3) in Å², in the place of the B factor. NaN for an isotropic atom.

    @classmethod
    def from_gemmi(cls, structure: Any) -> "Structure":
        """From a `gemmi.Structure`, as `read_model` would take its file."""
        with scratch_file("structure.cif") as path:
            copy = structure.clone()
            copy.setup_entities()
            copy.make_mmcif_document().write_file(path)
            return read_model(path)

    def to_gemmi(self) -> Any:
        """A `gemmi.Structure` in which each atom is a residue."""
        import gemmi

        structure = gemmi.Structure()
        structure.cell = gemmi.UnitCell(*_ewald.cell_of_axes(_ewald.axes_of_cell(self.cell)))
        group = self.space_group
        structure.spacegroup_hm = (gemmi.SpaceGroup(group) if isinstance(group, str | int) else group).xhm()
        chain = gemmi.Chain("A")
        reals = (on_host(getattr(self, key), key, np.float64) for key in ("position", "occupancy", "b_factor"))
        rows = zip(on_host(self.atomic_number, "atomic_number", np.int32), *reals, strict=True)
        tensors = None if self.u is None else on_host(self.u, "u", np.float64)
        for i, (number, position, occupancy, b_factor) in enumerate(rows):
            atom = gemmi.Atom()
            atom.element = gemmi.Element(int(number))
            atom.name, atom.pos, atom.occ, atom.b_iso = (
                atom.element.name,
                gemmi.Position(*position),
                occupancy,
                b_factor,
            )
            if tensors is not None and not np.isnan(tensors[i, 0, 0]):
                atom.aniso = gemmi.SMat33f(*tensors[i][(0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)])
            residue = gemmi.Residue()
            residue.name, residue.seqid = "UNK", gemmi.SeqId(i + 1, " ")
            residue.add_atom(atom)
            chain.add_residue(residue)
        model = gemmi.Model("1")
        model.add_chain(chain)
        structure.add_model(model)
        structure.setup_cell_images()
        return structure


def read_model(path: Path) -> Structure:
    """Reads the first model of a PDB or mmCIF file, with the copies that its MTRIX records leave to the reader."""
    return Structure(*_ewald.read_model(path))


@dataclass(frozen=True, eq=False)
class StructureFactors:
    """Unique reflections. A case takes them as its `structure_factors`."""

    cell: Cell | None
    space_group: str | None
    #: The columns h, k and l, then F or I, and perhaps phase_deg.
    table: Table
    friedel: bool = True  #: Whether a row also stands for its Friedel mate.

    def as_case(self) -> dict[str, Any]:
        """The keys of a case's table [structure_factors]."""
        if "phase_deg" in self.table:
            return {"file": self.table}
        if self.space_group is None:
            raise InputError("structure_factors: their space group is not in a tabulated setting; name their file")
        return {"file": self.table, "space_group": self.space_group, "friedel": self.friedel}

    @staticmethod
    def from_gemmi(mtz: Any, columns: str | Sequence[str] = (), phase_column: str = "") -> "StructureFactors":
        """From a `gemmi.Mtz`, as `read_structure_factors` would take its file."""
        with scratch_file("factors.mtz") as path:
            mtz.write_to_file(path)
            return read_structure_factors(path, columns, phase_column)


class CalculatedFactors(StructureFactors):
    """In electrons, with exp(+2πi h·x). The table has h, k and l in the CCP4 asymmetric unit, F(h) as the complex
    column `plus`, and with an energy F(-h) as `minus`."""

    f000: float
    _native: "_ewald.Factors"

    def __init__(self, native: "_ewald.Factors") -> None:
        cell, space_group, table, f000 = native.parts()
        super().__init__(cell, space_group, table, "minus" not in table)
        vars(self).update(f000=f000, _native=native)

    def as_case(self) -> dict[str, Any]:
        table = {key: self.table[key] for key in "hkl"} | {"F": abs(self.table["plus"])}
        if not self.friedel:
            acentric = ~self._native.is_centric().view(np.bool_)
            mates = {key: -table[key] for key in "hkl"} | {"F": abs(self.table["minus"])}
            table = {key: np.concatenate([table[key], mates[key][acentric]]) for key in table}
        return {"file": table, "space_group": self.space_group, "friedel": self.friedel}

    def write_mtz(self, path: Path) -> None:
        """FC and PHIC, and with an energy also their (+) and (-)."""
        _ewald.write_factors(self._native, path, 0)

    def write_csv(self, path: Path) -> None:
        _ewald.write_factors(self._native, path, 1)

    def write_map(self, path: Path) -> None:
        """The electron density of the cell, as a CCP4 map."""
        _ewald.write_factors(self._native, path, 2)

    def to_gemmi(self) -> Any:
        """A `gemmi.Mtz`."""
        import gemmi

        with scratch_file("factors.mtz") as path:
            self.write_mtz(path)
            return gemmi.read_mtz_file(path)


def structure_factors(
    structure: Structure | Path,
    d_min: float,
    *,
    energy_eV: float | None = None,
    solvent: bool = False,
    k_sol: float | None = None,
    b_sol: float | None = None,
) -> CalculatedFactors:
    """Computes the structure factors of a model, as `ewald-density` does.

    Args:
        structure: The atoms, or their PDB or mmCIF file.
        d_min: The resolution, in Å.
        energy_eV: Adds f' and f'' at this photon energy.
        solvent: Adds a flat bulk solvent. Its density `k_sol` (0.35 e/Å³) or its B factor `b_sol` (46 Å²) imply it.
    """
    own = structure if isinstance(structure, Structure) else read_model(structure)
    options = {"d_min": d_min, "energy_eV": energy_eV, "solvent": solvent, "k_sol": k_sol, "b_sol": b_sol}
    return CalculatedFactors(_ewald.structure_factors(own, options))


def read_structure_factors(path: Path, columns: str | Sequence[str] = (), phase_column: str = "") -> StructureFactors:
    """Reads merged MTZ or mmCIF.

    Args:
        columns: A label, or an anomalous pair. By default the first amplitudes, or else the first intensities.
        phase_column: With phases, the rows are expanded to P 1.
    """
    labels = [columns] if isinstance(columns, str) else columns
    return StructureFactors(*_ewald.read_structure_factors(path, labels, phase_column))
