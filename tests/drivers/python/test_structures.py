from dataclasses import replace

import numpy as np
import pytest
from support import CELL, GROUP, small_case

import ewald


@pytest.fixture(scope="module")
def helices(examples):
    return ewald.read_model(examples / "helices.pdb")


def test_moving_the_atoms_turns_the_phases():
    atoms = ewald.Structure((20, 24, 28, 90, 90, 90), 1, [6, 16], [[1, 2, 3], [7, 5, 11]], [1, 0.5], [15, 20])
    before = ewald.structure_factors(atoms, 3)
    after = ewald.structure_factors(replace(atoms, position=np.add(atoms.position, [0, 3, 0])), 3).table
    turned = before.table["plus"] * np.exp(2j * np.pi * after["k"] * 3 / 24)
    np.testing.assert_allclose(after["plus"], turned, atol=2e-3)
    assert before.f000 == pytest.approx(6 + 8, abs=0.01)


def test_gemmi_agrees_and_its_objects_pass_both_ways(helices, examples):
    gemmi = pytest.importorskip("gemmi")
    theirs = gemmi.read_structure(str(examples / "helices.pdb"))
    ours = ewald.Structure.from_gemmi(theirs)
    np.testing.assert_allclose(ours.position, helices.position, atol=1e-6)
    factors = ewald.structure_factors(replace(ours, cell=theirs.cell, space_group=theirs.find_spacegroup()), 6)
    back = ours.to_gemmi()
    calculator = gemmi.StructureFactorCalculatorX(back.cell)
    indices = np.transpose([factors.table[key] for key in "hkl"]).tolist()
    summed = np.array([calculator.calculate_sf_from_model(back[0], hkl) for hkl in indices])
    assert abs(factors.table["plus"] - summed).sum() < 1e-3 * abs(summed).sum()
    read = ewald.StructureFactors.from_gemmi(factors.to_gemmi())
    assert (read.space_group, read.cell) == (GROUP, pytest.approx(CELL))
    np.testing.assert_allclose(read.table["F"], abs(factors.table["plus"]), rtol=1e-6)


@pytest.mark.parametrize(("energy", "columns"), [(None, "FC"), (7000, ["FC(+)", "FC(-)"])])
def test_factors_make_the_shot_that_their_file_does(helices, tmp_path, energy, columns):
    factors = ewald.structure_factors(helices, 4, energy_eV=energy, solvent=True)
    factors.write_mtz(tmp_path / "f.mtz")
    shot = ewald.Shot(small_case(120)).replace(crystal={"unit_cell": CELL})
    expected = ewald.simulate(
        shot.replace(structure_factors={"file": tmp_path / "f.mtz", "columns": columns, "default_value": 0})
    ).image
    for own in (factors, ewald.read_structure_factors(tmp_path / "f.mtz", columns)):
        image = ewald.simulate(shot.replace(structure_factors=own)).image
        np.testing.assert_allclose(image, expected, atol=1e-6 * expected.max())
    factors.write_csv(tmp_path / "f.csv")
    factors.write_map(tmp_path / "f.ccp4")
    assert np.loadtxt(tmp_path / "f.csv", delimiter=",", skiprows=1)[0, 3] == pytest.approx(
        factors.table["plus"][0].real
    )
    assert (tmp_path / "f.ccp4").read_bytes()[208:212] == b"MAP "


def test_faulty_atoms_are_named(helices):
    faults = {"position": helices.position[1:], "atomic_number": helices.atomic_number + 0.5, "cell": "P1", "u": 3}
    for key, value in faults.items():
        with pytest.raises((ewald.InputError, TypeError), match=f"structure.{key}: "):
            ewald.structure_factors(replace(helices, **{key: value}), 4)
    with pytest.raises(ewald.InputError, match="d_min"):
        ewald.structure_factors(helices, -1)
