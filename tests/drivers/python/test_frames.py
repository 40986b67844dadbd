import itertools
import json
from contextlib import suppress
from dataclasses import fields, replace

import numpy as np
import pytest
from support import CELL, GROUP, OnlyDLPack, in_new_process, run

import ewald

pytestmark = pytest.mark.filterwarnings("ignore::ewald.DoubtfulResult")
KNOWN = {"cell": CELL, "space_group": GROUP}
KNOWN_FLAGS = ("--cell", ",".join(map(str, CELL)), "--space-group", GROUP)
FLAT = ewald.Experiment(ewald.Beam(1.0), ewald.Detector.flat((96, 128), 0.1, 100, (64, 48)))


@pytest.fixture(scope="module")
def integrated(stills):
    return ewald.integrate(stills, **KNOWN)


def with_spot(x, y, photons=4000):
    """A Gaussian on a flat background of 2."""
    slow, fast = np.mgrid[:96, :128] + 0.5
    return np.rint(2 + photons * np.exp(-((fast - x) ** 2 + (slow - y) ** 2) / 2) / (2 * np.pi)).astype(np.int32)


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-4, atol=1e-4, err_msg=key)


@pytest.mark.parametrize(
    "layout",
    [np.uint16, np.int64, np.float32, np.asfortranarray, memoryview, OnlyDLPack, lambda image: image.astype(">i2")],
)
def test_a_spot_is_found_and_measured_in_any_array(layout):
    frame = ewald.Frame(layout(with_spot(90.3, 20.6)), FLAT.beam, FLAT.detector)
    spots = ewald.find_spots([frame]).table
    np.testing.assert_allclose([spots["x"], spots["y"]], [[90.3], [20.6]], atol=0.02)
    measured = ewald.integrate_at(frame, {"x": [90.3, 30], "y": [20.6, 70], "d": [3, 3]})
    np.testing.assert_allclose([measured["i_sum"], measured["background"]], [[4000, 0], [2, 2]], atol=10, rtol=0.001)


def test_shoeboxes_hold_the_pixels_and_their_mask():
    image, mask = with_spot(90.3, 20.6), np.zeros((96, 128), bool)
    mask[16, 88] = True
    frame = ewald.Frame(image, FLAT.beam, FLAT.detector, mask=mask)
    cut = ewald.shoeboxes(frame, {"x": [1, 90.3], "y": [50, 20.6], "d": [3, 3]}, 9)
    assert (list(cut.rows), list(cut.boxes["fast"]), list(cut.boxes["slow"])) == ([1], [86], [16])
    assert (cut.trusted[0] == ~mask[16:25, 86:95]).all()
    assert (cut.photons[0] == (image * ~mask)[16:25, 86:95]).all()
    assert cut.observations["background"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("ahead", [0, 3, None])
def test_a_stream_is_ordered_and_bounded_although_its_source_refills_one_array(ahead):
    image, made = np.empty((96, 128), np.int32), []

    def source():
        for number in itertools.count():
            image[:] = with_spot(20.5 + number, 20.5)
            made.append(number)
            yield image

    for result in itertools.islice(ewald.stream(source(), FLAT, ahead=ahead), 60):
        assert result.spots["x"] == pytest.approx([20.5 + result.index], abs=0.02)
        assert ahead is None or len(made) <= result.index + 1 + ahead
    held = ewald.find_spots(itertools.islice(source(), 5), FLAT)
    assert held.table["x"] == pytest.approx(20.5 + np.arange(5), abs=0.02)


def test_a_streams_error_comes_after_the_results_before_it():
    results = ewald.stream([with_spot(30, 30)] * 3 + [np.zeros((5, 5))], FLAT)
    assert [next(results).index for _ in range(3)] == [0, 1, 2]
    with pytest.raises(ewald.InputError, match=r"frames\[3\].pixels: its shape is \(5, 5\), but must be \(96, 128\)"):
        next(results)


def test_jobs_give_the_programs_data_from_files_and_from_arrays(stills, integrated, tmp_path):
    run("ewald-integrate", stills, *KNOWN_FLAGS, "-o", tmp_path / "program.h5")
    run("ewald-merge", tmp_path / "program.h5", "--csv", tmp_path / "program.csv")
    expected = np.genfromtxt(tmp_path / "program.csv", delimiter=",", names=True)
    from_arrays = ewald.integrate(iter(ewald.Frames(stills)), **KNOWN)
    shuffled = integrated[np.random.default_rng(1).permutation(len(integrated))]
    read = ewald.read_observations(tmp_path / "program.h5")
    for observations in (integrated, from_arrays, shuffled, read, tmp_path / "program.h5"):
        table = ewald.merge(observations).table
        assert_same({key: table[key] for key in "hkl"}, {key: expected[key] for key in "hkl"})
        assert abs(table["intensity"] - expected["intensity"]).sum() < 1e-3 * abs(expected["intensity"]).sum()


def test_the_steps_find_the_true_cell_and_intensities(stills, integrated):
    frames = ewald.Frames(stills)
    spots = ewald.find_spots(frames)
    assert ewald.find_lattice(spots).cell == pytest.approx(CELL, abs=0.3)
    fit = ewald.refine_geometry(ewald.index(spots, **KNOWN))
    assert len(fit.experiments) >= 12 and fit.rms_distance < 1
    truth = ewald.read_structure_factors(stills.with_name("truth.mtz")).table
    known = dict(zip(zip(*(truth[key] for key in "hkl"), strict=True), truth["F"] ** 2, strict=True))
    for observations in (ewald.integrate_indexed(fit, frames), integrated):
        table = ewald.merge(observations).table
        rows = zip(zip(*(table[key] for key in "hkl"), strict=True), table["intensity"], strict=True)
        assert np.corrcoef(np.transpose([(known[hkl], own) for hkl, own in rows if hkl in known]))[0, 1] > 0.8


def test_stills_keep_their_numbers_through_the_steps(stills):
    frames = ewald.Frames(stills, image_range=(5, 8))
    indexed = ewald.index(ewald.find_spots(frames), **KNOWN)
    assert set(indexed.table["frame"]) == set(ewald.integrate_indexed(indexed, frames).table["frame"]) == {5, 6, 7, 8}
    assert list(ewald.refine(indexed, frames, stills.with_name("truth.mtz")).shots["frame"]) == [5, 6, 7, 8]


@pytest.mark.parametrize("what", ["shots", "geometry", "amplitudes"])
def test_refinement_of_arrays_is_the_programs(stills, tmp_path, what):
    reference, start, output = stills.with_name("truth.mtz"), stills.with_name("truth.expt"), tmp_path / "a.csv"
    flags = "--experiment", start, "--reference", reference, "--image-range", "1,6", "--d-min", 3, "--csv", output
    run("ewald-refine", what, stills, *flags, "--restrain", "cell=0.1%")
    frames = list(ewald.Frames(stills, start, image_range=(1, 6)))
    starts = [replace(own, detector=frames[0].detector) for own in ewald.read_experiments(start)[:6]]
    refined = ewald.refine(starts, frames, reference, what, d_min=3, restraints={"cell": 0.001})
    expected = np.genfromtxt(output, delimiter=",", names=True)
    assert (expected["turn_deg"] > 0).all()
    for key in ("turn_deg", "scale", "domain_size_A"):
        np.testing.assert_allclose(refined.shots[key], expected[key], rtol=1e-4)
    assert [own.crystal.cell[0] for own in refined.experiments] == pytest.approx(expected["a"])
    assert all(own.spot_model.scale > 0 for own in refined.experiments)
    assert (refined.intensities is not None) == (what == "amplitudes")


def test_a_stream_of_files_measures_what_is_predicted(stills):
    result = next(own for own in ewald.stream(stills, **KNOWN) if len(own.crystals) == 1)
    predicted = ewald.predict(ewald.Experiment(result.beam, result.detector, result.crystals[0]))
    assert len(predicted["h"]) > 50
    assert_same(predicted, {key: result.reflections[key] for key in predicted})


def test_a_sweep_of_arrays_is_processed_as_its_file(sweep, tmp_path):
    frames = ewald.Frames(sweep)
    first, passes = frames[0], set()
    experiment = ewald.Experiment(first.beam, first.detector, scan=frames.scans[0])
    images = np.array([frame.pixels for frame in frames])
    options = {"progress": lambda name, *_: passes.add(name), "refl": tmp_path / "s.refl", "expt": tmp_path / "s.expt"}
    merged = ewald.process(images, experiment, **KNOWN, **options)
    run("ewald-process", sweep, *KNOWN_FLAGS, "-o", tmp_path)
    assert passes == {"spots", "integration"}
    assert merged.summary["space_group"] == json.loads((tmp_path / "summary.json").read_text())["space_group"]
    merged.write(tmp_path / "ours.mtz", xds_ascii=tmp_path / "XDS_ASCII.HKL", statistics=tmp_path / "shells.csv")
    ours, theirs = (ewald.read_structure_factors(tmp_path / name).table for name in ("ours.mtz", "merged.mtz"))
    assert_same(ours, theirs)

    indexed = ewald.index(ewald.find_spots(images, experiment), **KNOWN)
    table = ewald.integrate_indexed(indexed, images).table
    predicted = ewald.predict(ewald.read_experiments(tmp_path / "s.expt")[0])
    assert 0.7 * len(predicted["z"]) < len(table["phi"]) < 1.3 * len(predicted["z"])


def test_pandas_shares_the_columns_and_gives_them_back(integrated):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(integrated.table, copy=False)
    assert np.shares_memory(frame["intensity"].to_numpy(), integrated.table["intensity"])
    strong = frame[frame["intensity"] > 3 * frame["sigma"]].assign(remark="strong")
    merged = ewald.merge(strong, **KNOWN, scale=False, flux=False, reject=False)
    assert 0.5 * len(strong) < merged.table["count"].sum() <= len(strong)


def test_experiments_pass_through_their_file(integrated, tmp_path):
    ewald.write_experiments(tmp_path / "a.expt", integrated.experiments)
    for ours, read in zip(integrated.experiments, ewald.read_experiments(tmp_path / "a.expt"), strict=True):
        assert np.array(read.crystal.axes) == pytest.approx(np.array(ours.crystal.axes))
        assert read.detector.panels[0].origin == pytest.approx(ours.detector.panels[0].origin)


def test_dxtbx_sees_the_same_geometry(dials_python):
    code = """
        import ewald
        from dxtbx.model import BeamFactory, Crystal, DetectorFactory, Experiment, GoniometerFactory, ScanFactory
        detector = DetectorFactory.simple("PAD", 120, (20, 30), "+x", "-y", (0.1, 0.1), (400, 500))
        scan = ScanFactory.make_scan((1, 10), 0.1, (5, 0.5), [0] * 10)
        crystal = Crystal((30, 0, 0), (0, 40, 0), (0, 0, 50), "P212121")
        theirs = Experiment(beam=BeamFactory.simple(0.9), detector=detector, crystal=crystal, scan=scan,
                            goniometer=GoniometerFactory.known_axis((0, 1, 0)))
        ours, = ewald.from_dxtbx(theirs)
        assert ours.detector.panels[0].origin == (-20, 30, -120) and ours.beam.direction == (0, 0, -1)
        assert (ours.scan.start, ours.scan.step, ours.scan.axis, ours.crystal.cell[2]) == (5, 0.5, (0, 1, 0), 50)
        back, = ewald.to_dxtbx(ours)
        print(back.beam == theirs.beam, back.crystal == crystal, back.detector[0].get_origin())
    """
    assert in_new_process(code, dials_python).strip() == "True True (-20.0, 30.0, -120.0)"


def test_a_failed_verdict_raises_and_writes_nothing(stills, tmp_path):
    with pytest.raises(ewald.Failed, match="indexed") as failure:
        frames = ewald.Frames(stills, image_range=(1, 4))
        ewald.integrate(frames, cell=(23, 57, 71, 90, 90, 90), space_group=19, csv=tmp_path / "a.csv")
    assert failure.value.result.counts["frames"] == 4
    assert list(tmp_path.iterdir()) == []


def test_what_a_callback_raises_ends_the_job(stills):
    with pytest.raises(ZeroDivisionError):
        ewald.integrate(stills, progress=lambda *_: 1 / 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ewald.find_spots([with_spot(9, 9) / 3], FLAT), r"frames\[0\].pixels: .* int32 cannot hold"),
        (lambda: ewald.find_spots([with_spot(9, 9)]), "experiment: "),
        (lambda: ewald.find_spots([with_spot(9, 9)] * 3, [FLAT] * 2), "experiment: there are 2"),
        (lambda: ewald.find_spots([with_spot(9, 9)], FLAT, dmin=2), "unknown option 'dmin'; did you mean 'd_min'"),
        (lambda: ewald.find_spots([with_spot(9, 9)], FLAT, radii=(1, 2)), "radii: it has 2 items"),
        (lambda: ewald.Frames([with_spot(9, 9)], replace(FLAT, scan=ewald.Scan(5, 0.1))), "frames: there are 1"),
        (lambda: ewald.Frames([with_spot(9, 9)], replace(FLAT, beam=ewald.Beam("1"))), "beam.wavelength: expected"),
        (lambda: ewald.Frames([with_spot(9, 9)], FLAT, mask=np.zeros(3)), "mask: its shape"),
        (lambda: ewald.merge({"h": [1], "k": [1], "l": [1], "intensity": [1.0]}), "'sigma' is missing"),
        (lambda: ewald.index(ewald.Dataset([FLAT], {"x": [1], "y": [1], "experiment": [4]})), "experiment 4"),
    ],
)
def test_a_faulty_argument_is_named(call, message):
    with pytest.raises((ewald.InputError, TypeError), match=message):
        call()


ODD_VALUES = [None, "text", -1, 0, 2**40, 1e300, np.nan, (), (0, 0, 0), np.zeros((3, 3)), {}, object()]


def survives(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (ewald.InputError, ewald.Failed, TypeError) as error:
        assert "incompatible function arguments" not in str(error)


def test_no_odd_model_gets_past_the_checks():
    crystal = ewald.Crystal(np.diag([30.0, 40, 50]), GROUP, ewald.Mosaic(1e-3, 1e-3))
    models = {"beam": FLAT.beam, "crystal": crystal, "scan": ewald.Scan(2, 0.5), "profile": ewald.Profile(0.1)}
    whole = replace(FLAT, **models)
    for value in ODD_VALUES:
        odd = [replace(whole, **{own.name: value}) for own in fields(whole)]
        for key, model in models.items():
            odd += [replace(whole, **{key: replace(model, **{own.name: value})}) for own in fields(model)]
        for own in fields(panel := FLAT.detector.panels[0]):
            with suppress(TypeError):
                odd.append(replace(whole, detector=ewald.Detector([replace(panel, **{own.name: value})])))
        for experiment in odd:
            survives(ewald.predict, experiment, 8)
            survives(ewald.predict, replace(experiment, scan=None), 8)
            survives(ewald.find_spots, np.ones((2, 96, 128), np.int32), experiment)


def test_no_odd_column_gets_past_the_checks(stills, integrated):
    indexed = ewald.index(ewald.find_spots(ewald.Frames(stills, image_range=(1, 2))), **KNOWN)
    steps = [(indexed, ewald.refine_geometry), (indexed, lambda own: ewald.index(own, **KNOWN))]
    for dataset, step in [*steps, (integrated[:150], lambda own: ewald.merge(own, unmerged=True))]:
        for key, column in dataset.table.items():
            others = {name: own for name, own in dataset.table.items() if name != key}
            survives(step, ewald.Dataset(dataset.experiments, others))
            for value in (-3, 30000, np.nan):
                odd = np.where(np.arange(len(column)) % 7 == 0, value, column)
                survives(step, ewald.Dataset(dataset.experiments, others | {key: odd}))
