"""DIALS imports the frames that the arguments name, and must find their spots where truth.expt predicts them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from dials.array_family import flex
from dxtbx.model.experiment_list import ExperimentListFactory


def dials(program, *arguments):
    subprocess.run([Path(sys.executable).parent / f"dials.{program}", *arguments], check=True, capture_output=True)


dials("import", *sys.argv[1:])
dials("find_spots", "imported.expt", "nproc=1", "min_spot_size=2")
imported = ExperimentListFactory.from_json_file("imported.expt", check_format=False)
truth = ExperimentListFactory.from_json_file("truth.expt", check_format=False)[0]
spots = flex.reflection_table.from_file("strong.refl")
spots.centroid_px_to_mm(imported)
spots.map_centroids_to_reciprocal_space(imported)
found = np.array(spots["rlp"]) @ np.array(truth.crystal.get_real_space_vectors()).T
miss = float(np.median(np.linalg.norm(found - np.rint(found), axis=1)))
print(json.dumps({"spots": len(spots), "panels": len(imported[0].detector), "median_miss_in_indices": miss}))
# Random spots would miss by 0.5.
sys.exit(0 if len(spots) >= 15 and miss < 0.05 and len(imported[0].detector) == len(truth.detector) else 1)
