import pickle
import tomllib

import h5py
import numpy as np
import pytest
from support import OnlyDLPack, run, small_case

import ewald


def test_a_path_a_dict_and_a_shot_give_the_programs_result(examples, tmp_path):
    text = (examples / "still.toml").read_text().replace("[560, 560]", "[60, 50]")
    text = text.replace("still_spectrum.txt", str(examples / "still_spectrum.txt"))
    (path := tmp_path / "case.toml").write_text(text + '[derivatives]\nparameters = ["ncells", "panel_x"]\n')
    run("ewald-simulate", path, "-o", tmp_path / "program.h5")
    with h5py.File(tmp_path / "program.h5") as expected:
        for case in (path, str(path), tomllib.loads(path.read_text()), ewald.Shot(path), ewald.Shot(path).replace()):
            result = ewald.simulate(case)
            for ours, name in ((result.image, "image"), (result.derivatives["panel_x"], "derivative/panel_x")):
                np.testing.assert_allclose(ours, expected[name], atol=1e-9 * abs(expected[name][()]).max())
    result.write(tmp_path / "ours.h5")
    result.write_png(tmp_path / "ours.png")
    with h5py.File(tmp_path / "ours.h5") as ours:
        assert (ours["derivative/ncells"] == result.derivatives["ncells"]).all()
    assert (tmp_path / "ours.png").read_bytes().startswith(b"\x89PNG")


def test_derivatives_are_those_of_the_replaced_keys():
    shot, step = ewald.Shot(small_case()), 1e-4
    result = ewald.simulate(shot, derivatives=["panel_z", "misset_y"], curvatures=True)
    turned = (shot.replace(crystal={"misset_deg": [0, y, 0]}) for y in (-step, step))
    below, above = (ewald.simulate(own, derivatives="misset_y") for own in turned)
    slope = (above.image - below.image) / (2 * step)
    bend = (above.derivatives["misset_y"] - below.derivatives["misset_y"]) / (2 * step)
    np.testing.assert_allclose(result.derivatives["misset_y"], slope, atol=1e-6 * abs(slope).max())
    np.testing.assert_allclose(result.curvatures["misset_y"], bend, atol=1e-6 * abs(bend).max())
    assert list(result.curvatures) == ["misset_y"]


def test_columns_stand_for_side_files(tmp_path):
    hkl = np.mgrid[-4:5, -4:5, -1:2].reshape(3, -1)
    columns = dict(zip("hkl", hkl, strict=True), F=np.random.default_rng(1).uniform(10, 200, hkl.shape[1]))
    np.savetxt(tmp_path / "f.txt", np.transpose(list(columns.values())), header="h k l F", comments="")
    shot = ewald.Shot(small_case(structure_factors={"file": columns}))
    columns["F"][:] = 0
    expected = ewald.simulate(small_case(structure_factors={"file": tmp_path / "f.txt"})).image
    assert expected.max() > 0
    for own in (shot, shot.replace(beam={"energy_eV": 12398.419843320026 / 1.3}), pickle.loads(pickle.dumps(shot))):
        np.testing.assert_allclose(ewald.simulate(own).image, expected, atol=1e-9 * expected.max())


def test_the_likelihood_of_listed_pixels():
    whole = ewald.simulate(small_case()).image[0]
    slow, fast = np.unravel_index(np.argsort(whole, axis=None)[-20:], whole.shape)
    observed = np.arange(20.0)
    pixels = {"list": {"panel": 0 * slow, "fast": fast, "slow": slow}}
    likelihood = {"file": {"observed": observed}, "readout_sigma_photons": 2}
    result = ewald.simulate(small_case(pixels=pixels, likelihood=likelihood), derivatives=["ncells", "panel_x"])
    mean = whole[slow, fast]
    np.testing.assert_allclose(result.image, mean, rtol=1e-8)
    target = 0.5 * (np.log(2 * np.pi * (mean + 4)) + (observed - mean) ** 2 / (mean + 4)).sum()
    assert result.likelihood.target == pytest.approx(target)
    assert [np.shape(own) for own in result.likelihood.derivatives.values()] == [(), (1,)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack])
def test_the_image_goes_into_the_callers_array(dtype, wrap):
    expected = ewald.simulate(small_case()).image[0]
    canvas = np.full((48, 80), -1, dtype)
    ewald.simulate_into(small_case(), wrap(canvas.T[::2]))
    np.testing.assert_allclose(canvas.T[::2], expected, atol=1e-6 * expected.max())
    assert (canvas.T[1::2] == -1).all()


def test_a_stream_of_shots_keeps_their_order_and_reads_few_ahead():
    shot, asked = ewald.Shot(small_case()), []
    shots = (asked.append(scale) or shot.replace(crystal={"scale": scale}) for scale in range(1, 10**6))
    total = ewald.simulate(shot).image.sum()
    for scale, result in zip(range(1, 30), ewald.simulate_each(shots), strict=False):
        assert result.image.sum() == pytest.approx(scale * total)
        assert len(asked) <= scale + 2 * sum(ewald.workers())


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"beam": {"wavelenght_A": 1}}, "beam.wavelenght_A: unknown key; did you mean"),
        ({"crystal": {"ncells": "many"}}, "crystal.ncells: expected"),
        ({"crystal": {"scale": float("nan")}}, "crystal.scale: nan"),
        ({"crystal": {"scale": object()}}, "crystal.scale: expected"),
        ({"title": 'a"\nb = [\x7f' + "." * 500, "beam": None}, r"\[beam\] is missing"),
        ({"beam": {"spectrum": {"energy_eV": [9e3, np.inf]}}}, r"beam.spectrum.*row 1, column 'energy_eV'"),
        ({"beam": {"spectrum": {"energy_eV": [9e3], "wieght": [1]}}}, "unknown column 'wieght'"),
        ({"pixels": {"list": {"panel": [0, 0], "fast": [1, 99], "slow": [1, 1]}}}, "pixels.list.*row 1"),
        ({"pixels": {"list": {"panel": [0, 0], "fast": [1], "slow": [1, 1]}}}, r"pixels.list\['fast'\]: it has 1 rows"),
    ],
)
def test_a_fault_in_a_case_is_named(tables, message):
    with pytest.raises((ewald.InputError, TypeError), match=message):
        ewald.Shot(small_case()).replace(**tables)


def test_an_unfit_output_is_named():
    fixed = np.zeros((40, 48))
    fixed.flags.writeable = False
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(48), (40, 48), (0, 8))
    others = [np.zeros((48, 40)), np.zeros((40, 48), int), np.zeros((40, 48), ">f8"), None, [0.0], b"text"]
    for out in [fixed, overlapping, OnlyDLPack(np.zeros((40, 48)), device=10), *others]:
        with pytest.raises((ewald.InputError, TypeError), match="^out: "):
            ewald.simulate_into(small_case(), out)


def test_an_array_on_a_gpu_needs_a_worker_there():
    if ewald.workers().gpus > 0:
        pytest.skip("there is one")
    with pytest.raises(ewald.InputError, match="out: it is on a GPU"):
        ewald.simulate_into(small_case(), OnlyDLPack(np.zeros((40, 48)), device=2))


def test_a_file_that_is_named_again_is_read_again(tmp_path):
    (path := tmp_path / "spectrum.txt").write_text("wavelength_A\n1.0\n")
    shot = ewald.Shot(small_case(beam={"spectrum": path}))
    path.write_text("wavelength_A\n1.3\n")
    image = ewald.simulate(shot.replace(beam={"spectrum": path})).image
    np.testing.assert_allclose(image, ewald.simulate(small_case()).image, atol=1e-9 * image.max())


def test_a_recording_has_poisson_noise_about_the_image_and_its_background(tmp_path):
    case = small_case(100, background={"water_um": 100}, rotation={"range_deg": 0.1, "frames": 3})
    case["beam"] |= {"flux_per_s": 1e12, "exposure_s": 1, "size_um": [50, 50]}
    case["crystal"]["size_um"] = 2
    recording = ewald.Recording(case)
    mean = ewald.simulate(case).image[0] + recording.background
    deviates = (recording[0].pixels - mean) / np.sqrt(mean)
    assert recording.background.min() > 5
    assert (deviates.mean(), deviates.std()) == pytest.approx((0, 1), abs=0.05)
    recording.write(tmp_path / "x_#.cbf")
    read = ewald.Frames(tmp_path)
    assert all((ours.pixels == theirs.pixels).all() for ours, theirs in zip(recording, read, strict=True))
    assert ewald.Frames(recording).scans[0].step == pytest.approx(read.scans[0].step)
