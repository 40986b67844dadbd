"""Refines atoms against pixels: displaces every atom by 0.2 Å, and finds its place again from noisy stills."""

from pathlib import Path

import torch

import ewald
import ewald.torch

D_MIN = 1.5
BACKGROUND = 2.0  # Photons in a pixel.
torch.manual_seed(0)

structure = ewald.read_model(Path(__file__).with_name("helices.pdb"))
truth = torch.tensor(structure.position)
case = {
    "beam": {"wavelength_A": 1.0},
    "crystal": {"unit_cell": structure.cell, "ncells": 6, "scale": 1e5},
    "structure_factors": ewald.structure_factors(structure, D_MIN),
    "detector": {
        "pixel_size_mm": 0.5,
        "panel_size_px": [240, 240],
        "oversample": 1,
        "panel": [{"origin_mm": [-60, 60, -80]}],
    },
}
shots = [
    ewald.Shot(case | {"crystal": case["crystal"] | {"orientation_deg": angles}})
    for angles in (360 * torch.rand(12, 3)).tolist()
]


def photons(position: torch.Tensor) -> torch.Tensor:
    amplitudes = ewald.torch.structure_factors(structure, D_MIN, position=position).plus.abs()
    return ewald.torch.simulate(shots, amplitudes) + BACKGROUND


observed = torch.poisson(photons(truth))
position = (truth + 0.2 * torch.nn.functional.normalize(torch.randn_like(truth))).requires_grad_()
optimizer = torch.optim.LBFGS([position], max_iter=60, line_search_fn="strong_wolfe")


def loss() -> torch.Tensor:
    """Least squares. The variance is Poisson's and a further 3 %, so that the brightest pixels do not rule."""
    optimizer.zero_grad()
    value = ((photons(position) - observed).square() / (observed + 1 + (0.03 * observed).square())).sum()
    value.backward()
    return value


def report(when: str) -> None:
    errors = (position.detach() - truth).norm(dim=1)
    print(f"{when}: atoms are off by {errors.square().mean().sqrt():.4f} Å r.m.s., {errors.max():.4f} at most")


report("before")
optimizer.step(loss)
report("after")
