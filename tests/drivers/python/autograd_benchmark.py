"""Checks and times forward and backward of a reference shot. scripts/benchmarks/autograd.py runs it."""

import argparse
import statistics
import time
from pathlib import Path

import h5py
import torch

import ewald
import ewald.torch

MIN_CALLS, MIN_SECONDS = 4, 0.5


def seconds_of(folder, with_amplitudes, device):
    shot = ewald.Shot(folder / "case.toml")
    with h5py.File(folder / "expected.h5") as file:
        expected = {name: values[()] for name, values in file["derivative"].items()}
        sample, image = torch.from_numpy(file["sample_index"][()]).long().to(device), file["image"][()]
    on_device = {"dtype": torch.float64, "device": device, "requires_grad": True}
    # The steps change from call to call, as in a fit.
    zeros, others = ({name: torch.tensor(step, **on_device) for name in expected} for step in (0, 1e-6))
    amplitudes = ewald.torch.reflections(shot).values.to(device).requires_grad_() if with_amplitudes else None

    def both(steps, weights):
        inputs = [*steps.values(), amplitudes] if with_amplitudes else list(steps.values())
        pixels = ewald.torch.simulate(shot, amplitudes, **steps)
        gradients = torch.autograd.grad(pixels, inputs, weights)
        if device == "cuda":
            torch.cuda.synchronize()
        return pixels, gradients

    weights = torch.rand(shot.shape, dtype=torch.float64, device=device)
    sampled = torch.zeros_like(weights).index_copy(0, sample, weights[sample])
    pixels, gradients = both(zeros, sampled)
    assert abs(pixels[sample].numpy(force=True) - image).max() < 1e-8 * image.max(), "the image is wrong"
    for name, found in zip(expected, gradients, strict=False):
        terms = weights[sample].cpu().numpy() * expected[name]
        assert abs(found.item() - terms.sum()) < 1e-8 * abs(terms).sum(), name + " is wrong"
    if with_amplitudes:  # The image is quadratic in them.
        assert abs(gradients[-1] @ amplitudes / (2 * sampled @ pixels) - 1) < 1e-8, "the amplitudes' gradient is wrong"

    seconds = []
    while len(seconds) < MIN_CALLS or sum(seconds) < MIN_SECONDS:
        start = time.perf_counter()
        both(zeros if len(seconds) % 2 else others, weights)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", type=int)
    parser.add_argument("--gpus", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", nargs="+", choices=["parameters", "one_thread", "amplitudes"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # Its idle threads spin, beside the engine's workers.
    ewald.configure(cpus=arguments.cpus, gpus=arguments.gpus)
    for inputs in arguments.inputs:
        torch.autograd.set_multithreading_enabled(inputs != "one_thread")
        print(seconds_of(arguments.folder, inputs == "amplitudes", "cuda" if ewald.workers().gpus else "cpu"))
