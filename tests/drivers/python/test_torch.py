"""ewald.torch under torch.autograd.gradcheck, with its default step and tolerances unless a test says why not."""

import importlib
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest

import ewald
from ewald.grid import TaskList

pytestmark = pytest.mark.slow

CRYSTAL = ["misset_x", "misset_y", "misset_z", "cell_a", "cell_b", "cell_c", "cell_alpha", "cell_beta", "cell_gamma"]
CRYSTAL += ["cell_ab", "cell_abc", "cell_angles", "ncells_a", "ncells_b", "ncells_c", "ncells"]
CRYSTAL += ["ncells_d", "ncells_e", "ncells_f", "mosaic_x", "mosaic_y", "mosaic_z", "mosaic"]
BEAM = ["wavelength_offset", "wavelength_scale", "divergence_1", "divergence_2", "divergence"]
BEAM += ["anomalous_1", "anomalous_2"]
PANELS = ["panel_x", "panel_y", "panel_z", "panel_rot_normal", "panel_rot_fast", "panel_rot_slow"]
DIFFUSE = [f"diffuse_{name}_{axis}" for name in ("gamma", "sigma") for axis in (1, 2, 3)]
HKL = np.array([index for index in itertools.product(range(-2, 3), repeat=3) if any(index)])


@pytest.fixture(scope="module")
def torch():
    module = pytest.importorskip("torch")
    importlib.import_module("ewald.torch")
    return module


@pytest.fixture(params=["cpu", "cuda"])
def variable(request, torch):
    if request.param == "cuda" and not (torch.cuda.is_available() and ewald.workers().gpus):
        pytest.skip("there is no GPU")
    return lambda values: torch.tensor(values, dtype=torch.float64, device=request.param, requires_grad=True)


def case(turn, width=4, amplitudes=None):
    random = np.random.default_rng(5)
    table = dict(zip("hkl", HKL.T, strict=True)) | {"F": random.uniform(20, 90, len(HKL))}
    if amplitudes is not None:
        table["F"] = amplitudes
    lines = {"wavelength_A": [1.2, 1.21], "fp": [-3, -5], "fdp": [2, 4]}
    directions = {"dfp_1": [1, 0.5], "dfdp_1": [0, 1], "dfp_2": [-1, 2], "dfdp_2": [1, 1]}
    return {
        "beam": {"spectrum": lines | directions},
        "crystal": {
            "unit_cell": [11, 12, 13, 85, 95, 100],
            "orientation_deg": [turn, 20, 30],
            "ncells": 2.5,
            "scale": 1e15,
        },
        "mosaic": {"spread_deg": [0.5, 0.7, 0.9], "blocks": 4},
        "diffuse": {"gamma_A": [10, 12, 14], "sigma_A": [0.3, 0.4, 0.5], "scale": 0.01},
        "structure_factors": {
            "file": table | {"phase_deg": random.uniform(0, 360, len(HKL))},
            "heavy_atoms": {"x": [0.1], "y": [0.3], "z": [0.7], "B_A2": [15], "occupancy": [1]},
        },
        "detector": {
            "pixel_size_mm": 2,
            "panel_size_px": [width, 3],
            "oversample": 2,
            "panel": [{"origin_mm": [1, 7, -60]}, {"origin_mm": [-9, -1, -62]}],
        },
    }


def test_a_batch_passes_gradcheck_by_every_parameter(torch, variable):
    shots = [ewald.Shot(case(10)), ewald.Shot(case(55))]
    names = CRYSTAL + BEAM + DIFFUSE + PANELS
    steps = [variable(np.full((2, 2) if name in PANELS else 2, 1 if "divergence" in name else 1e-3)) for name in names]

    def images(*values):
        return ewald.torch.simulate(shots, **dict(zip(names, values, strict=True)))

    assert torch.autograd.gradcheck(images, steps)
    for name, gradient in zip(names, torch.autograd.grad(images(*steps).square().sum(), steps), strict=True):
        assert gradient.abs().max() > 1e-2, name  # Or gradcheck's absolute tolerance would pass anything.


@pytest.mark.parametrize("with_atoms", [False, True])
def test_a_batch_passes_gradcheck_by_every_amplitude(torch, variable, with_atoms):
    cases = [case(10), case(55, width=3)]
    for one in [] if with_atoms else cases:
        del one["structure_factors"]["heavy_atoms"]
    shots = [ewald.Shot(one) for one in cases]
    listed = ewald.torch.reflections(shots[0]).values.numpy()

    def images(amplitudes, turn, distance):
        return tuple(ewald.torch.simulate(shots, amplitudes, misset_x=turn, panel_z=distance))

    for amplitudes in variable(listed), variable(np.stack([listed, listed[::-1]])):
        inputs = amplitudes, variable(0.1), variable([0.2, -0.1])
        assert torch.autograd.gradcheck(images, inputs)
        assert (torch.autograd.grad(images(*inputs)[0].sum(), amplitudes)[0].abs() > 1e-2).sum() >= 3


def test_the_image_is_that_of_the_changed_case(torch):
    amplitudes = np.linspace(1, 80, len(HKL))
    changed = case(10, amplitudes=amplitudes)
    changed["crystal"]["misset_deg"] = [0, 0.5, 0]
    changed["detector"]["panel"][1]["shift_mm"] = [0.25, 0, 0]
    turn = torch.tensor(0.5, dtype=torch.float32, requires_grad=True)
    image = ewald.torch.simulate(ewald.Shot(case(10)), amplitudes, misset_y=turn, panel_x=[0, 0.25])
    expected = ewald.simulate(changed, derivatives=["misset_y"])
    np.testing.assert_allclose(image.detach(), expected.image, rtol=1e-9)
    image.sum().backward()  # Its weights have the stride 0.
    assert turn.grad.item() == pytest.approx(expected.derivatives["misset_y"].sum(), rel=1e-6)


def test_only_some_inputs_need_a_gradient(torch):
    shot = ewald.Shot(case(10))
    turn = torch.zeros((), dtype=torch.float64, requires_grad=True)
    amplitudes = ewald.torch.reflections(shot).values
    assert torch.autograd.gradcheck(
        lambda x: ewald.torch.simulate(shot, amplitudes, panel_x=[0, 1], misset_z=x, cell_a=0.1), [turn]
    )
    assert torch.autograd.gradcheck(lambda x: ewald.torch.simulate(shot, x), [amplitudes.clone().requires_grad_()])
    np.testing.assert_array_equal(ewald.torch.simulate([shot, shot])[1], ewald.simulate(shot).image)


def few_atoms():
    random = np.random.default_rng(7)
    u = np.full((4, 3, 3), np.nan)
    u[1] = [[0.2, 0.03, 0], [0.03, 0.3, -0.05], [0, -0.05, 0.15]]
    return ewald.Structure(
        (12, 7, 9, 90, 101, 90),
        "C 1 2 1",
        [6, 8, 34, 7],
        random.uniform(0, 9, (4, 3)),
        [1, 0.7, 0.5, 0],
        [9, 20, 15, 30],
        u,
    )


def factors_of(structure, **options):
    def function(position, occupancy, b_factor):
        atoms = {"position": position, "occupancy": occupancy, "b_factor": b_factor}
        return ewald.torch.structure_factors(structure, 3, **atoms, **options)[1:]

    return function


@pytest.mark.parametrize("energy", [None, 12700])
def test_structure_factors_pass_gradcheck(torch, variable, energy):
    structure = few_atoms()
    inputs = [variable(values) for values in (structure.position, structure.occupancy, structure.b_factor)]
    assert torch.autograd.gradcheck(factors_of(structure, energy_eV=energy), inputs)
    # The FFT is in single precision, whose rounding the default step would magnify a million times.
    assert torch.autograd.gradcheck(
        factors_of(structure, energy_eV=energy, summation="fft"), inputs, eps=5e-3, atol=1e-2
    )


def test_the_gradient_over_grids_is_the_direct_sums_for_a_protein(torch, examples):
    structure = ewald.read_model(examples / "helices.pdb")
    gradients = []
    for summation in "automatic", "direct":
        inputs = [
            torch.tensor(x, requires_grad=True) for x in (structure.position, structure.occupancy, structure.b_factor)
        ]
        ewald.statistics()
        loss = factors_of(structure, summation=summation)(*inputs)[0].abs().sum()
        gradients.append(torch.autograd.grad(loss, inputs))
        assert ("density.map_gradient" in ewald.statistics()["codelets"]) == (summation == "automatic")
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).abs().max() < 1e-3 * expected.abs().max()


@pytest.mark.parametrize("tau", [False, True])
@pytest.mark.parametrize("from_arrays", [False, True])
def test_collocation_passes_gradcheck(torch, variable, tau, from_arrays):
    basis = {"A": [[0, [0.9, 1]]], "B": [[0, [0.4, 1]], [1, [0.4, 1]]]}
    positions = np.array([[0.31, 0.22, 0.13], [1.43, 1.17, -0.61]])
    cell = [[4, 0, 0], [0.5, 4, 0], [0, 0.3, 4.2]]
    tasks = TaskList.from_atoms("AB", positions, cell, basis, 21, levels=2, relative_cutoff=7, precision=1e-14)
    matrix = np.random.default_rng(1).normal(size=(5, 5))
    if from_arrays:
        tasks, matrix = TaskList(tasks.arrays()), tasks.pack(matrix)
    assert set(tasks.arrays()["tasks/level"]) == {0, 1}

    def density(values, at):
        return tasks.to_finest(ewald.torch.collocate(tasks, values, at, tau=tau))

    assert torch.autograd.gradcheck(density, (variable(matrix), variable(positions + 0.05)))


def test_errors_name_the_argument(torch):
    shot, structure = ewald.Shot(case(10)), few_atoms()
    basis = {"A": [[0, [2.0, 1]]]}
    apart = TaskList.from_atoms("AA", [[0, 0, 0], [9, 0, 0]], 20 * np.eye(3), basis, 30)
    for call, message in [
        (lambda: ewald.torch.simulate(shot, torch.ones(3)), "amplitudes: .*3 values"),
        (lambda: ewald.torch.simulate(shot, -torch.ones(len(HKL))), "amplitudes: .*negative"),
        (lambda: ewald.torch.simulate([shot] * 2, torch.ones(3, len(HKL))), "amplitudes: its shape"),
        (lambda: ewald.torch.simulate(shot, miset_x=1), "unknown parameter 'miset_x'.*misset_x"),
        (lambda: ewald.torch.simulate([shot] * 2, cell_a=[1, 2, 3]), r"cell_a: its shape is \(3,\)"),
        (lambda: ewald.torch.simulate(shot, cell_a=torch.nan), "cell_a: nan"),
        (lambda: ewald.torch.simulate([shot] * 9, ncells=[0] * 8 + [-9]), "ncells"),
        (lambda: ewald.torch.simulate(shot, panel_x=[1, 2, 3]), "panel_x: it has 3 steps"),
        (lambda: ewald.torch.simulate(shot, panel_x=[]), "panel_x: it has 0 steps"),
        (lambda: ewald.torch.simulate(shot, amplitude=1), "amplitude: it is no input"),
        (lambda: ewald.torch.structure_factors(structure, 3, position=torch.ones(3)), "position: its shape"),
        (lambda: ewald.torch.structure_factors(structure, 3, summation="fast"), "summation"),
        (lambda: ewald.torch.collocate(apart, [1, 1], [[0, 0, 0], [1, 0, 0]]), "give the whole matrix"),
    ]:
        with pytest.raises(ewald.InputError, match=message):
            call()


def test_the_example_recovers_displaced_atoms(torch, examples):
    output = subprocess.check_output([sys.executable, examples / "recover_atoms.py"], text=True)
    before, after = re.findall(r"off by (\S+) Å r.m.s., (\S+) at most", output)
    assert float(before[0]) == pytest.approx(0.2)
    assert float(after[1]) < 0.05
