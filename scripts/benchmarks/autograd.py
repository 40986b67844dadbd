"""Forward and backward of one shot from PyTorch. With tensors that stay on an H100, the target is 2 ms."""

from functools import partial

from .harness import SETUPS, Bench, execute
from .python_calls import ROOT, module_python

WORKLOADS = {
    "torch b forward+backward": "parameters",
    "torch b, autograd on one thread": "one_thread",
    "torch b also by amplitudes": "amplitudes",
}
HAS_TORCH = "import importlib.util; print(importlib.util.find_spec('torch') or '', end='')"


def run(bench: Bench) -> None:
    folder = bench.shared / "diffraction/bench/b_refinement"
    if not (names := [name for name in WORKLOADS if bench.wants(name, folder)]):
        return
    if not (bench.programs.parent / "python/ewald").exists() or not execute(*module_python(bench), "-c", HAS_TORCH):
        print("torch: skipped; it needs the module and scripts/install-torch")
        return
    script = ROOT / "tests/drivers/python/autograd_benchmark.py"
    for setup in bench.setups:
        output = execute(*module_python(bench), script, *SETUPS[setup], folder, *(WORKLOADS[name] for name in names))
        for name, seconds in zip(names, output.split(), strict=True):
            bench.time(name, setup, partial(float, seconds))
