"""Times calls of the module, with the arguments and the output of calls_benchmark.cpp."""

import argparse
import time
import warnings

import numpy as np
from support import CELL, GROUP

import ewald
import ewald.grid

MIN_CALLS, MIN_SECONDS = 5, 0.1


def report(call):
    result, seconds, total = call(), [], 0.0
    while len(seconds) < MIN_CALLS or total < MIN_SECONDS:
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        total += seconds[-1]
    print(sorted(seconds)[len(seconds) // 2], np.nansum(abs(result), dtype=float))


def grid_call(name, file):
    integrates = name.startswith("potential")
    arrays = ewald.grid.read_input(file, potentials=integrates)  # They are pinned.
    tasks, pab = ewald.grid.TaskList(arrays), arrays["blocks/pab"]
    if integrates:
        potentials = [arrays[f"potential/{level}"] for level in range(len(tasks.shapes))]
        return lambda: tasks.integrate(potentials).hab
    if not name.endswith("pageable"):
        return lambda: tasks.collocate(pab)[0]
    pab, grids = pab.copy(), [np.empty(shape) for shape in tasks.shapes]
    return lambda: tasks.collocate(pab, out=grids)[0]


def processing_call(name, file, count):
    frames = ewald.Frames(file, image_range=(1, count))
    if name == "find_spots":
        return lambda: ewald.find_spots(frames).table["x"]
    if name == "integrate":
        return lambda: ewald.integrate(frames, cell=CELL, space_group=GROUP).table["x"]
    if name == "index":
        spots = ewald.find_spots(frames)
        return lambda: ewald.index(spots, CELL, GROUP).table["x"]
    observations = ewald.integrate(frames, cell=CELL, space_group=GROUP)
    return lambda: ewald.merge(observations).table["intensity"]


def call_of(name, file, size):
    if name == "simulate":
        shot = ewald.Shot(file)
        return lambda: ewald.simulate(shot).image
    if name == "structure_factors":
        atoms, d_min = ewald.read_model(file), float(size)
        return lambda: ewald.structure_factors(atoms, d_min).table["plus"]
    if name.startswith(("collocate", "potential")):
        return grid_call(name, file)
    return processing_call(name, file, int(size))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", type=int)
    parser.add_argument("--gpus", type=int)
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    ewald.configure(cpus=arguments.cpus, gpus=arguments.gpus)
    warnings.simplefilter("ignore", ewald.DoubtfulResult)
    for first in range(0, len(arguments.words), 3):
        report(call_of(*arguments.words[first : first + 3]))
