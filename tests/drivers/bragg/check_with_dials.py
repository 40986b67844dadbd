"""Opens a folder's r.expt, r.refl and m.mtz with DIALS and gemmi, and compares them with its r.csv and m.csv."""

import sys
from pathlib import Path

import gemmi
import numpy as np
from dials.algorithms.spot_prediction import StillsReflectionPredictor
from dials.array_family import flex
from dxtbx.model.experiment_list import ExperimentListFactory

folder = Path(sys.argv[1])
experiments = ExperimentListFactory.from_json_file(str(folder / "r.expt"))
table = flex.reflection_table.from_file(str(folder / "r.refl"))
table.assert_experiment_identifiers_are_consistent(experiments)
rows = np.genfromtxt(folder / "r.csv", delimiter=",", names=True)
fitted = table.get_flags(table.flags.integrated_prf).as_numpy_array()
assert (fitted == np.isfinite(rows["i_prf"])).all()
np.testing.assert_allclose(table["intensity.prf.value"].as_numpy_array()[fitted], rows["i_prf"][fitted], 1e-6)
np.testing.assert_allclose((table["lp"] / table["qe"]).as_numpy_array(), rows["rlp"], 1e-5)

for i, experiment in enumerate(experiments):
    assert experiment.imageset.get_raw_data(0)[0].all() == (2527, 2463)
    own = table.select(table["id"] == i)
    ours = own["xyzcal.px"].as_numpy_array()
    StillsReflectionPredictor(experiment).for_reflection_table(own, experiment.crystal.get_A())
    np.testing.assert_allclose(own["xyzcal.px"].as_numpy_array(), ours, atol=1e-6)

mtz = gemmi.read_mtz_file(str(folder / "m.mtz"))
assert mtz.spacegroup.hm == "P 41 21 2"
intensities = ["IMEAN", "SIGIMEAN", "I(+)", "SIGI(+)", "I(-)", "SIGI(-)"]
amplitudes = ["F", "SIGF", "F(+)", "SIGF(+)", "F(-)", "SIGF(-)"]
assert mtz.column_labels() == ["H", "K", "L", *intensities, *amplitudes, "FreeR_flag"]
values = {tuple(row[:3]): row for row in np.array(mtz)}
asu = gemmi.ReciprocalAsu(mtz.spacegroup)
for h, k, el, _, intensity, *_ in np.loadtxt(folder / "m.csv", delimiter=",", skiprows=1):
    hkl, isym = asu.to_asu([int(h), int(k), int(el)], mtz.spacegroup.operations())
    assert values[tuple(hkl)][5 if isym % 2 else 7] == np.float32(intensity)
