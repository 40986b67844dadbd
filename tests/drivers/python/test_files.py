"""What the module writes of tables and frames in memory, beside what the jobs write themselves."""

import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
from support import CELL, GROUP, in_new_process, run

import ewald

pytestmark = pytest.mark.filterwarnings("ignore::ewald.DoubtfulResult")
KNOWN = {"cell": CELL, "space_group": GROUP}
FLAT = ewald.Experiment(ewald.Beam(1.0), ewald.Detector.flat((24, 32), 0.1, 100, (16, 12)))


@pytest.fixture(scope="module", params=["stills", "sweep"])
def job(request, tmp_path_factory):
    """A result, and the folder of the files that its job wrote."""
    folder = tmp_path_factory.mktemp("job")
    files = {"observations": "job.h5", "csv": "job.csv", "refl": "job.refl", "expt": "job.expt", "spots": "spots.csv"}
    frames = ewald.Frames(request.getfixturevalue(request.param), image_range=(3, 14))
    return ewald.integrate(frames, **KNOWN, **{key: folder / name for key, name in files.items()}), folder


def files_of(folder, stem, extensions):
    return [folder / f"{stem}.{extension}" for extension in extensions.split()]


@pytest.mark.parametrize("extensions", ["h5", "csv", "refl expt"])
def test_a_table_is_written_as_its_job_wrote_it(job, tmp_path, extensions):
    integrated, folder = job
    ewald.write_observations(files_of(tmp_path, "table", extensions), integrated)
    ours = ewald.read_observations(*files_of(tmp_path, "table", extensions)).table
    theirs = ewald.read_observations(*files_of(folder, "job", extensions)).table
    assert list(ours) == list(theirs) and len(ours["h"]) == len(integrated) > 500
    for key in ours:
        np.testing.assert_allclose(ours[key], theirs[key], rtol=1e-5, atol=1e-6, err_msg=key)


def test_what_the_table_lacks_is_predicted(job, tmp_path):
    integrated, folder = job
    ewald.write_observations(tmp_path / "table.h5", integrated)
    with h5py.File(tmp_path / "table.h5") as ours, h5py.File(folder / "job.h5") as theirs:
        for group in ("crystals", "observations"):
            assert list(ours[group]) == list(theirs[group])
            for name, values in theirs[group].items():
                np.testing.assert_allclose(ours[group][name], values, rtol=2e-3, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("extensions", ["h5", "refl expt"])
def test_an_edited_file_keeps_its_edits(job, tmp_path, extensions):
    read = ewald.read_observations(*files_of(job[1], "job", extensions))
    edited = read[(read.table["frame"] != 5) & (read.table["h"] != 0)]
    edited.table["intensity"] = 2 * edited.table["intensity"]
    ewald.write_observations(files_of(tmp_path, "edited", extensions), edited[::-1])
    again = ewald.read_observations(*files_of(tmp_path, "edited", extensions))
    for key in ("h", "k", "l", "panel", "x", "intensity", "sigma", "rlp", "partiality"):
        np.testing.assert_allclose(again.table[key], edited.table[key], rtol=1e-5, err_msg=key)


def test_panels_and_the_stills_of_two_runs_stay_apart(tmp_path):
    panels = [FLAT.detector.panels[0], replace(FLAT.detector.panels[0], origin=(2, 1, -100), image_y=24)]
    stills = [
        replace(FLAT, detector=ewald.Detector(panels), crystal=ewald.Crystal(a * np.eye(3))) for a in (30, 31, 32)
    ]
    table = {"experiment": [0, 1, 2], "frame": [1, 2, 1], "panel": [1, 0, 1], "x": [3, 4, 5], "y": [1, 1, 1]}
    table |= {"h": [1, 2, 3], "k": [0, 0, 0], "l": [1, 1, 1], "intensity": [5, 6, 7], "sigma": [1, 1, 1]}
    for extensions in ("h5", "refl expt"):
        ewald.write_observations(files_of(tmp_path, "a", extensions), ewald.Dataset(stills, table))
        read = ewald.read_observations(*files_of(tmp_path, "a", extensions))
        assert [own.crystal.cell[0] for own in read.experiments] == pytest.approx([30, 31, 32])
        assert list(read.table["panel"]) == [1, 0, 1]
    for name, own, message in [
        ("b.csv", table, "another still has this number"),
        ("b.refl", table | {"panel": [0, 0, 2]}, "frame 1 of experiment 2: the detector has no panel 2"),
        ("b.refl", table | {"x": [0, np.nan, 0]}, "no x and y"),
        ("b.h5", table | {"phi": [0, 0, 0]}, "a sweep has a scan"),
        ("b.h5", {key: table[key] for key in table if key != "panel"}, "the column panel"),
        ("b.h5", {key: table[key] for key in table if key != "sigma"}, "intensity and sigma"),
        ("b.mtz", table, "must end in one of"),
    ]:
        with pytest.raises(ewald.InputError, match=message):
            ewald.write_observations([tmp_path / "b.expt", tmp_path / name], ewald.Dataset(stills, own))
    assert list(tmp_path.glob("b*")) == []


def test_a_stream_lists_the_jobs_reflections(stills, tmp_path):
    integrated = ewald.integrate(ewald.Frames(stills, image_range=(2, 4)), **KNOWN, stream_file=tmp_path / "job.stream")
    ewald.write_observations(tmp_path / "table.stream", integrated)
    starts = ("Image filename", "Event", "Image serial", "astar", "num_reflections")
    ours, theirs = (
        [line for line in (tmp_path / name).read_text().splitlines() if line.startswith(starts)]
        for name in ("table.stream", "job.stream")
    )
    assert ours == theirs and len(ours) >= 3 * len(starts)


def test_dials_takes_a_table_and_gives_it_back(job, dials_python):
    printed = in_new_process(
        f"""
        import ewald
        ours = ewald.read_observations({str(job[1] / "job.refl")!r}, {str(job[1] / "job.expt")!r})[100:]
        experiments, reflections = ewald.to_dials(ours)
        reflections.assert_experiment_identifiers_are_consistent(experiments)
        d = reflections["d"].deep_copy()
        reflections.compute_d(experiments)
        assert max(abs(reflections["d"] / d - 1)) < 1e-6
        back = ewald.from_dials(experiments, reflections)
        print(len(reflections) == len(ours), (back.table["h"] == ours.table["h"]).all())
        """,
        dials_python,
    )
    assert printed.split() == ["True", "True"]


def test_spots_pass_through_their_file_to_indexing(job, tmp_path):
    integrated, folder = job
    spots = ewald.read_spots(folder / "spots.csv", replace(integrated.experiments[0], crystal=None, drift=None))
    ewald.write_spots(tmp_path / "spots.csv", spots)
    assert (tmp_path / "spots.csv").read_text() == (folder / "spots.csv").read_text()
    assert ewald.index(spots, **KNOWN).experiments[0].crystal.cell == pytest.approx(CELL, abs=0.5)


def test_a_result_can_be_pickled(job):
    copy = pickle.loads(pickle.dumps(job[0]))
    assert copy.experiments == job[0].experiments
    np.testing.assert_array_equal(copy.table["h"], job[0].table["h"])


@pytest.mark.parametrize("name", ["frames.nxs", "x_##.cbf"])
@pytest.mark.parametrize("scan", [None, ewald.Scan(3, 0.25, 10, axis=(0, 1, 0))])
def test_frames_are_read_back_in_photons_with_their_masks(tmp_path, name, scan):
    detector = ewald.Detector.flat((24, 32), 0.1, 100, (16, 12), gain=2, trusted_max=1000)
    photons = np.random.default_rng(1).integers(0, 400, (3, 24, 32))
    counts, mask = (2 * photons).astype(np.uint16), np.zeros((24, 32), bool)
    counts[1, 2, 3], photons[1, 2, 3] = 5000, ewald.SATURATED
    mask[4, 5], photons[:, 4, 5] = True, ewald.MASKED
    stills = [ewald.Experiment(ewald.Beam(wavelength), detector) for wavelength in (1.0, 1.01, 1.02)]
    ewald.write_frames(
        tmp_path / name, ewald.Frames(counts, replace(stills[0], scan=scan) if scan else stills, mask=mask)
    )
    read = ewald.Frames(sorted(tmp_path.iterdir()))
    np.testing.assert_array_equal([frame.pixels for frame in read], photons)
    assert [frame.beam.wavelength for frame in read] == pytest.approx([1, 1, 1] if scan else [1, 1.01, 1.02])
    assert read[0].detector.panels[0].origin == pytest.approx((-1.6, 1.2, -100))
    assert [(own.start, own.step, *own.axis) for own in read.scans] == ([(10, 0.25, 0, 1, 0)] if scan else [])
    assert all(b"simulated" not in path.read_bytes() for path in tmp_path.iterdir())
    with pytest.raises(ewald.InputError, match="this is an input"):
        ewald.write_frames(tmp_path / name, read)


def test_a_copy_of_frames_is_integrated_alike(sweep, tmp_path):
    ewald.write_frames(tmp_path / "x_##.cbf", ewald.Frames(sweep))
    ewald.write_frames(tmp_path / "copy.h5", sorted(tmp_path.glob("*.cbf")))
    for name, frames in (("original", sweep), ("copy", tmp_path / "copy.h5")):
        run(
            "ewald-integrate", frames, "--cell", ",".join(map(str, CELL)), "--space-group", GROUP, "-o", tmp_path / name
        )
    original, copy = (ewald.read_observations(tmp_path / name).table for name in ("original", "copy"))
    for key in ("h", "intensity", "rlp"):
        np.testing.assert_allclose(copy[key], original[key], rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("name", ["real.nxs", "real_##.cbf"])
def test_written_frames_are_never_replaced(tmp_path, name):
    ewald.write_frames(tmp_path / name, np.ones((2, 24, 32), int), FLAT)
    with pytest.raises(ewald.InputError, match="frames"):
        ewald.write_frames(tmp_path / name, np.zeros((2, 24, 32), int), FLAT)
    assert all(frame.pixels.all() for frame in ewald.Frames(sorted(tmp_path.iterdir())))


def test_frames_that_a_file_cannot_hold_are_refused(tmp_path):
    moved = replace(FLAT, detector=ewald.Detector.flat((24, 32), 0.1, 101, (16, 12)))
    with pytest.raises(ewald.InputError, match="frame 2 has another detector"):
        ewald.write_frames(tmp_path / "a.nxs", np.ones((2, 24, 32), int), [FLAT, moved])
    with pytest.raises(ewald.InputError, match="need a number"):
        ewald.write_frames(tmp_path / "a.cbf", np.ones((2, 24, 32), int), FLAT)
    assert list(tmp_path.iterdir()) == []
