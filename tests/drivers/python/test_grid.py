"""ewald.grid against closed forms, CP2K's results and PySCF."""

import itertools
import math
import struct

import h5py
import numpy as np
import pytest
from support import run

import ewald
from ewald.grid import TaskList, read_dump, read_input

CELL = np.array([[9.0, 0, 0], [1, 8.5, 0], [-0.5, 1, 10]])
POSITIONS = np.array([[4.0, 4.2, 5.1], [5.1, 4.9, 4.6]])
BASIS = {"A": [[0, [1.1, 1.0]]], "B": [[0, [0.6, 1.0]], [1, [0.9, 0.4], [2.0, 0.7]]]}
WATER = [("O", (3.1, 2.9, 3.0)), ("H", (4.5, 4.0, 3.2)), ("H", (1.8, 4.1, 2.7))]


@pytest.fixture(scope="module")
def tasks():
    return TaskList.from_atoms("AB", POSITIONS, CELL, BASIS, 150, periodic=False)


def symmetric(size):
    matrix = np.random.default_rng(1).normal(size=(size, size))
    return matrix + matrix.T


def charge(tasks, matrix):
    grids = tasks.collocate(tasks.pack(matrix))
    return sum(volume * grid.sum() for volume, grid in zip(tasks.volume_elements, grids, strict=True))


def points_of(shape, cell):
    return np.stack(np.meshgrid(*(np.arange(n) / n for n in shape), indexing="ij")[::-1], axis=-1) @ cell


def test_the_levels_add_up_to_the_product_of_two_gaussians(tasks):
    matrix = np.zeros((5, 5))
    matrix[0, 1] = 1
    images = np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ CELL  # The tails wrap around.
    points = points_of(tasks.shapes[0], CELL) + images[:, None, None, None]
    a, b = (
        (2 * exponent / math.pi) ** 0.75 * np.exp(-exponent * ((points - centre) ** 2).sum(-1))
        for exponent, centre in zip((1.1, 0.6), POSITIONS, strict=True)
    )
    np.testing.assert_allclose(tasks.to_finest(tasks.collocate(tasks.pack(matrix))), (a * b).sum(0), atol=1e-7)
    overlap = (4 * 1.1 * 0.6 / 1.7**2) ** 0.75 * math.exp(-1.1 * 0.6 / 1.7 * (np.diff(POSITIONS, axis=0) ** 2).sum())
    assert tasks.overlap()[1, 0] == pytest.approx(overlap, abs=1e-9)
    assert charge(tasks, matrix) == pytest.approx(overlap, abs=1e-9)


def test_integration_of_a_fine_potential_is_the_adjoint(tasks):
    potential, matrix = np.random.default_rng(2).normal(size=tasks.shapes[0]), symmetric(5)
    energy = (potential * tasks.to_finest(tasks.collocate(tasks.pack(matrix)))).sum() * tasks.volume_elements[0]
    hab = tasks.integrate(tasks.from_finest(potential)).hab
    assert (tasks.unpack(hab) * matrix).sum() == pytest.approx(energy, rel=1e-10)


def write_dump(path, arrays):
    with open(path, "wb") as out:
        out.write(b"ewald-grid-dump\n" + struct.pack("2Q", 1, len(arrays)))
        for name, given in arrays.items():
            values = np.asarray(given, np.float64 if np.asarray(given).dtype.kind == "f" else np.int32)
            sizes = [values.ndim, *values.shape, int(values.dtype == np.float64), values.size]
            out.write(struct.pack("Q", len(name)) + name.encode() + struct.pack(f"{len(sizes)}Q", *sizes))
            out.write(values.tobytes())


def test_arrays_dumps_and_moves_give_the_same_list(tasks, tmp_path):
    pab = tasks.pack(symmetric(5))
    write_dump(tmp_path / "call.dump", tasks.arrays() | {"blocks/pab": pab})
    np.testing.assert_array_equal(read_dump(tmp_path / "call.dump")["blocks/pab"], pab)
    for copy in TaskList(tasks.arrays()), TaskList.from_dump(tmp_path / "call.dump"):
        out = [np.full(shape, np.nan) for shape in copy.shapes]
        assert copy.collocate(pab.tolist(), "dadb", out=out)[0] is out[0]
        for found, expected in zip(out, tasks.collocate(pab, "DADB"), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-13)
        there = POSITIONS + [[0.02, 0, -0.01], [0, 0.03, 0]]
        np.testing.assert_allclose(copy.moved(there).overlap(), tasks.moved(there).overlap(), atol=1e-8)
        assert abs(copy.moved(there).overlap() - tasks.overlap()).max() > 1e-3


def test_the_program_takes_a_list_that_was_written(tasks, tmp_path):
    pab = tasks.pack(symmetric(5))
    potentials = tasks.collocate(pab)
    tasks.write(tmp_path / "input.h5", pab, potentials)
    run("ewald-grid", "integrate", tmp_path / "input.h5", "-o", tmp_path / "hab.h5")
    with h5py.File(tmp_path / "hab.h5") as expected:
        np.testing.assert_allclose(tasks.integrate(potentials).hab, expected["hab"], rtol=1e-10, atol=1e-10)
    arrays = read_input(tmp_path / "input.h5", potentials=True)
    np.testing.assert_array_equal(arrays["potential/1"], potentials[1])
    np.testing.assert_allclose(TaskList(arrays).collocate(arrays["blocks/pab"])[0], potentials[0], atol=1e-13)


def test_a_task_file_of_cp2k_gives_its_grid(shared):
    path = shared / "grid/tasks/ortho_density_l0122.task"
    arrays, expected = read_input(path), read_input(path, potentials=True)["potential/0"]
    found = TaskList.from_file(path).collocate(arrays["blocks/pab"])[0]
    np.testing.assert_allclose(found, expected, atol=1e-12 * max(1, abs(expected).max()))


def test_a_list_of_cp2k_gives_its_results(shared):
    folder = shared / "grid/cases/silicon_triclinic"
    with h5py.File(folder / "input.h5") as given, h5py.File(folder / "integrate_forces_virial.h5") as expected:
        for tasks in TaskList.from_file(folder / "input.h5"), TaskList({**given, **given.attrs}):
            potentials = [given[f"potential/{level}"][()] for level in range(len(tasks.shapes))]
            found = tasks.integrate(potentials, given["blocks/pab"][()], forces=True, virial=True)
            for name, values in found._asdict().items():
                np.testing.assert_allclose(values, expected[name], rtol=0, atol=1e-12 * abs(expected[name][()]).max())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.collocate(np.zeros(3)), ewald.InputError, r"pab: its shape is \(3,\)"),
        (lambda t: t.collocate(None), TypeError, "pab"),
        (lambda t: t.collocate(np.zeros(t.matrix_size), "ABB"), ewald.InputError, "function: unknown"),
        (lambda t: t.collocate(np.zeros(t.matrix_size), out=[np.zeros(s, "f") for s in t.shapes]), TypeError, "out"),
        (lambda t: t.collocate(np.zeros(t.matrix_size), out=[np.zeros(3)]), (ewald.InputError, TypeError), "out"),
        (lambda t: t.integrate([np.zeros(s) for s in t.shapes], forces=True), ewald.InputError, "pab: the forces"),
        (lambda t: t.integrate([np.zeros(s[::-1]) for s in t.shapes]), ewald.InputError, r"potentials\[0\]"),
        (
            lambda t: t.integrate(list(map(np.zeros, t.shapes)), p := np.zeros(t.matrix_size), virial=True, out=p),
            ewald.InputError,
            "out: it overlaps",
        ),
        (lambda t: t.pack(np.eye(4)), ewald.InputError, "matrix: its shape"),
        (lambda t: t.moved(POSITIONS * np.nan), ewald.InputError, "positions"),
        (lambda t: TaskList({}), ewald.InputError, "orthorhombic: it is missing"),
        (lambda t: TaskList(t.arrays() | {"tasks/iatom": np.zeros(len(t))}), ewald.InputError, "must hold integers"),
        (lambda t: TaskList(t.arrays() | {"tasks/jset": np.full(len(t), 9)}), ewald.InputError, "tasks/jset"),
        (lambda t: TaskList(t.arrays() | {"tasks/rab": np.zeros(3)}), ewald.InputError, "tasks/rab: its shape"),
        (lambda t: TaskList.from_atoms("AC", POSITIONS, CELL, BASIS, 150), ewald.InputError, "no entry for 'C'"),
        (lambda t: TaskList.from_atoms("AB", POSITIONS, CELL, BASIS, 20), ewald.InputError, "at least 34 Ry"),
        (lambda t: TaskList.from_atoms("A", POSITIONS, CELL, BASIS, 150), ewald.InputError, "positions: its shape"),
        (lambda t: TaskList.from_atoms("A", [[0] * 3], CELL, {"A": [[0, [1]]]}, 99), ewald.InputError, r"basis\['A'\]"),
        (lambda t: TaskList.from_atoms("A", [[0] * 3], CELL, {"A": "sto-3g"}, 99), TypeError, r"basis\['A'\]"),
    ],
)
def test_errors_name_the_argument(tasks, call, error, message):
    with pytest.raises(error, match=message):
        call(tasks)


@pytest.mark.slow
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("basis", ["gth-dzvp", "gth-tzv2p", "gth-dzvp-molopt-sr", "high"])
def test_the_overlap_and_the_density_match_pyscf(basis, periodic):
    gto = pytest.importorskip("pyscf.pbc.gto")
    if basis == "high":
        basis = {"O": [[degree, [1.3, 0.6, 1], [0.7, 0.5, -1]] for degree in range(6)], "H": [[2, [0.9, 1]]]}
    cell = gto.M(atom=WATER, a=0.8 * CELL, unit="bohr", basis=basis, pseudo="gth-pade", precision=1e-13, verbose=0)
    tasks = TaskList.from_atoms(
        cell.elements, cell.atom_coords(), cell.lattice_vectors(), cell._basis, 600, periodic=periodic
    )
    overlap = cell.pbc_intor("int1e_ovlp") if periodic else cell.to_mol().intor("int1e_ovlp")
    np.testing.assert_allclose(tasks.overlap(), overlap, rtol=0, atol=5e-8)
    orbitals = np.random.default_rng(3).normal(size=(len(overlap), 4))
    matrix = 2 * orbitals @ np.linalg.inv(orbitals.T @ overlap @ orbitals) @ orbitals.T
    assert charge(tasks, matrix) == pytest.approx(8, abs=1e-7)
    if periodic:
        density = tasks.to_finest(tasks.collocate(tasks.pack(matrix)))[::5, ::5, ::5].ravel()
        values = cell.pbc_eval_gto("GTOval", points_of(tasks.shapes[0], 0.8 * CELL)[::5, ::5, ::5].reshape(-1, 3))
        np.testing.assert_allclose(density, ((values @ matrix) * values).sum(1), rtol=0, atol=1e-6 * density.max())
