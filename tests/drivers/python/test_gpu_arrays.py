"""The arrays of PyTorch, CuPy and JAX on a GPU."""

import os
from contextlib import nullcontext

import numpy as np
import pytest
from support import in_new_process, small_case

import ewald
from ewald.grid import TaskList

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take three quarters of the memory.
CYCLES = 2 * 10**8  # A tenth of a second, in which a call that did not wait would be done.


@pytest.fixture(autouse=True)
def _gpu():
    if ewald.workers().gpus == 0:
        pytest.skip("no GPU")


class Torch:
    def __init__(self):
        self.module = pytest.importorskip("torch")

    def stream(self):
        return self.module.cuda.stream(self.module.cuda.Stream())

    def array(self, values):
        return self.module.from_numpy(values).cuda()

    def sleep(self):
        self.module.cuda._sleep(CYCLES)

    def host(self, array):
        return array.cpu().numpy()


class CuPy:
    def __init__(self):
        self.module = pytest.importorskip("cupy")
        code = f"long long end = clock64() + {CYCLES}; while (clock64() < end);"
        self.kernel = self.module.RawKernel(f'extern "C" __global__ void spin() {{ {code} }}', "spin")

    def stream(self):
        return self.module.cuda.Stream(non_blocking=True)

    def array(self, values):
        return self.module.asarray(values)

    def sleep(self):
        self.kernel((1,), (1,), ())

    def host(self, array):
        return array.get()


@pytest.fixture(
    params=[(Torch, False), (Torch, True), (CuPy, False), (CuPy, True)], ids=lambda own: f"{own[0].__name__}-{own[1]}"
)
def library(request):
    """On its default stream, or on another."""
    kind, has_stream = request.param
    own = kind()
    with own.stream() if has_stream else nullcontext():
        yield own


def late(library, values):
    """An array that gets these values only once its stream has slept."""
    source, array = library.array(values), library.array(np.zeros_like(values))
    array[...] = library.array(np.zeros_like(values))  # Loading the kernel of the copy later would end the sleep.
    library.sleep()
    array[...] = source
    return array


def frame_of(shot):
    image = ewald.simulate(shot).image[0]
    return (image * (1000 / image.max())).astype(np.int32)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_image_is_written_after_the_work_of_the_callers_stream(library, dtype):
    shot = ewald.Shot(small_case())
    expected = ewald.simulate(shot).image[0]
    canvas = late(library, np.full((48, 80), -1, dtype))
    ewald.simulate_into(shot, canvas.T[::2])
    found = library.host(canvas).T
    np.testing.assert_allclose(found[::2], expected, atol=1e-6 * expected.max())
    assert (found[1::2] == -1).all()


@pytest.mark.parametrize("dtype", [np.int32, np.int16, np.float32])
def test_a_frame_is_read_after_it(library, dtype):
    shot = ewald.Shot(small_case())
    counts = frame_of(shot)
    expected = ewald.find_spots([counts], shot.experiment()).table["x"]
    assert len(expected) > 0
    found = ewald.find_spots([late(library, counts.astype(dtype))], shot.experiment()).table["x"]
    np.testing.assert_array_equal(found, expected)


def test_a_stream_takes_one_array_that_is_filled_again(library):
    shot = ewald.Shot(small_case())
    images = [np.roll(frame_of(shot), shift, axis=1) for shift in range(4)]
    array = library.array(images[0])

    def source():
        for image in images:
            array[...] = library.array(image)
            yield array

    results = zip(ewald.stream(source(), shot.experiment()), ewald.stream(images, shot.experiment()), strict=True)
    for found, expected in results:
        np.testing.assert_array_equal(found.spots["x"], expected.spots["x"])


def test_matrices_and_grids_stay_on_the_gpu(library):
    basis = {"A": [[0, [1.1, 1.0]], [1, [0.9, 1.0]]]}
    tasks = TaskList.from_atoms("AA", [[4, 4, 5], [5, 5, 4.6]], 9 * np.eye(3), basis, 150)
    pab = tasks.pack(np.random.default_rng(1).normal(size=(8, 8)))
    expected = tasks.collocate(pab)
    hab = tasks.integrate(expected).hab
    grids, found = [library.array(np.full(shape, np.nan)) for shape in tasks.shapes], library.array(np.nan * pab)
    ewald.statistics()
    tasks.collocate(late(library, pab), out=grids)
    tasks.integrate(grids, out=found)
    codelets = ewald.statistics()["codelets"]
    assert codelets["transfer.gather"]["cpu"] == codelets["transfer.scatter"]["cpu"] == 0
    np.testing.assert_allclose(library.host(grids[0]), expected[0], atol=1e-12)
    np.testing.assert_allclose(library.host(found), hab, atol=1e-10 * abs(hab).max())
    with pytest.raises(TypeError, match="pab: it holds float32"):
        tasks.collocate(library.array(pab.astype(np.float32)))


def test_pinned_arrays_are_used_in_place():
    tasks = TaskList.from_atoms("A", [[4, 4, 5]], 9 * np.eye(3), {"A": [[0, [1.1, 1.0]]]}, 150)
    pab = ewald.empty(tasks.matrix_size)
    pab[:] = 1
    sums = []
    for given in (pab, pab.copy()):
        ewald.statistics()
        sums.append(tasks.integrate(tasks.collocate(given)).hab.sum())
        assert ("transfer.gather" in ewald.statistics()["codelets"]) == (given is not pab)
    assert sums[0] == pytest.approx(sums[1], rel=1e-12)


def test_other_arguments_are_copied_to_the_host(library):
    def factors(position):
        atoms = ewald.Structure((20, 24, 28, 90, 90, 90), 1, [6, 16], position, [1, 0.5], [15, 20])
        return ewald.structure_factors(atoms, 4).table["plus"]

    position = np.array([[1.0, 2, 3], [7, 5, 11]])
    np.testing.assert_allclose(factors(late(library, position)), factors(position), atol=1e-4)


def test_results_pass_by_dlpack_without_a_copy():
    image = ewald.simulate(small_case()).image
    tensor = pytest.importorskip("torch").from_dlpack(image)
    assert tensor.data_ptr() == image.ctypes.data and tensor.is_pinned()


def test_a_frame_of_jax_is_read():
    jax = pytest.importorskip("jax")
    shot = ewald.Shot(small_case())
    counts = frame_of(shot)
    found, expected = (ewald.find_spots([own], shot.experiment()) for own in (jax.numpy.asarray(counts) + 0, counts))
    np.testing.assert_array_equal(found.table["x"], expected.table["x"])


def test_an_engine_without_gpus_refuses_an_array_that_claims_the_buffer_protocol():
    pytest.importorskip("cupy")
    printed = in_new_process(f"""
        import cupy, ewald
        ewald.configure(gpus=0)
        try:
            ewald.simulate_into({small_case()}, cupy.zeros((40, 48)))
        except ewald.InputError as error:
            print(error)
    """)
    assert printed.startswith("out: it is on a GPU")
