"""Forward and backward of one shot from PyTorch. With tensors that stay on an H100, the target is 2 ms."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from .harness import Bench, Failure
from .python_calls import from_python

REPEATS = {"core": 4, "cores": 8, "gpu": 200, "all": 200}

PREPARATION = """
import torch, ewald.torch
torch.set_num_threads(1)  # Its idle threads spin, beside the engine's workers.
shot, expected, device = ewald.Shot({case!r}), dict(numpy.load({expected!r})), {device!r}
sample, image = torch.from_numpy(expected.pop("sample_index")).long().to(device), expected.pop("image")
names = list(expected)
steps = torch.zeros(len(names), dtype=torch.float64, device=device, requires_grad=True)
amplitudes = ewald.torch.reflections(shot).values.to(device).requires_grad_() if {with_amplitudes} else None

def both(weights):
    pixels = ewald.torch.simulate(shot, amplitudes, **dict(zip(names, steps)))
    gradients = torch.autograd.grad(pixels, [steps] if amplitudes is None else [steps, amplitudes], weights)
    if device == "cuda":
        torch.cuda.synchronize()
    return pixels.detach(), *gradients

def timed():
    both(weights)
    return 0

weights = torch.rand(shot.shape, dtype=torch.float64, device=device)
sampled = torch.zeros_like(weights).index_copy(0, sample, weights[sample])
pixels, by_steps, *by_amplitudes = both(sampled)
assert abs(pixels[sample].cpu().numpy() - image).max() < 1e-8 * image.max(), "the image is wrong"
for name, found in zip(names, by_steps.tolist()):
    terms = weights[sample].cpu().numpy() * expected[name]
    assert abs(found - terms.sum()) < 1e-8 * abs(terms).sum(), name + " is wrong"
for gradient in by_amplitudes:  # The image is quadratic in them.
    assert abs(gradient @ amplitudes / (2 * sampled @ pixels) - 1) < 1e-8, "the amplitudes' gradient is wrong"
"""


def has_torch(bench: Bench) -> bool:
    try:
        from_python(bench, "core", "import torch", "0", 2)
    except Failure as failure:
        if "No module named 'torch'" not in str(failure):
            raise
        return False
    return True


def time_shot(bench: Bench, folder: Path, with_amplitudes: bool, setup: str) -> float:
    expected = bench.scratch / "expected.npz"
    with h5py.File(folder / "expected.h5") as file:
        datasets = {**file["derivative"], "image": file["image"], "sample_index": file["sample_index"]}
        np.savez(expected, **{name: values[()] for name, values in datasets.items()})
    device = "cuda" if setup in ("gpu", "all") else "cpu"
    preparation = PREPARATION.format(
        case=str(folder / "case.toml"), expected=str(expected), device=device, with_amplitudes=with_amplitudes
    )
    return from_python(bench, setup, preparation, "timed()", REPEATS[setup])


def run(bench: Bench) -> None:
    folder = bench.shared / "diffraction/bench/b_refinement"
    for name, with_amplitudes in (("torch b forward+backward", False), ("torch b also by amplitudes", True)):
        if not bench.wants(name, folder):
            continue
        if not (bench.programs.parent / "python/ewald").exists() or not has_torch(bench):
            print(f"{name}: skipped; it needs the module and scripts/install-torch")
            continue
        for setup in bench.setups:
            bench.time(name, setup, partial(time_shot, bench, folder, with_amplitudes, setup))
