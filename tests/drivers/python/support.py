"""What the module's tests share."""

import subprocess
import sys
import textwrap

CELL, GROUP = (35.2, 39.6, 44.8, 90, 90, 90), "P 21 21 21"  # Of docs/examples/helices.pdb.


def run(program, *arguments):
    result = subprocess.run([program, *map(str, arguments), "--quiet"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def in_new_process(code, python=sys.executable):
    """Returns what it prints."""
    command = [python, "-B", "-c", textwrap.dedent(code)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, f"status {result.returncode}: {result.stderr}"
    return result.stdout


def small_case(edge=48, **tables):
    detector = {"pixel_size_mm": 0.2, "panel_size_px": [edge, edge - 8], "oversample": 1}
    return {
        "beam": {"wavelength_A": 1.3},
        "crystal": {"unit_cell": [60, 60, 40, 90, 90, 90], "orientation_deg": [4, -3, 12], "ncells": 6},
        "structure_factors": {"default_value": 100.0},
        "detector": detector | {"panel": [{"origin_mm": [-0.1 * edge, 0.1 * edge, -60]}]},
    } | tables


class OnlyDLPack:
    """Another library's array."""

    def __init__(self, array, device=1):
        self.array, self.device, self.shape = array, device, array.shape

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.device, 0
