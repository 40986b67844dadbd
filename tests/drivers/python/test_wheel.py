import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import small_case

ROOT = Path(__file__).resolve().parents[3]
# Those of C and C++, the GPU's driver, and what Python loads for itself.
RUNTIMES = r"/(ld-linux|libnvidia|libpython|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+|z|cuda|expat|ffi|lzma|bz2)\.so)"


def test_every_program_has_an_entry_point():
    lists = "".join(path.read_text() for path in ROOT.glob("drivers/*/CMakeLists.txt"))
    programs = set(re.findall(r"ewald_executable\((ewald-\w+)", lists)) - {"ewald-replay"}  # It needs SimGrid.
    assert programs == set(re.findall(r'(?m)^(ewald-\w+) = "ewald._programs', (ROOT / "pyproject.toml").read_text()))


@pytest.mark.slow
def test_the_wheel_loads_only_its_own_libraries(tmp_path):
    plain = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "LD_LIBRARY_PATH")}

    def output_of(*command, **variables):
        return subprocess.run(command, env=plain | variables, cwd=tmp_path, check=True, capture_output=True, text=True)

    output_of(ROOT / "scripts/wheel", sys.executable, EWALD_BUILD_DIR=str(tmp_path))
    output_of(sys.executable, "-m", "venv", "env")
    output_of(tmp_path / "env/bin/pip", "install", *tmp_path.glob("wheel/*.whl"))
    model = ROOT / "docs/examples/helices.pdb"
    code = f"import ewald; assert ewald.simulate({small_case()}).image.sum() > 0"
    # hwloc takes the system's plug-ins if there are any.
    variables = {"LD_DEBUG": "libs", "EWALD_CACHE": str(tmp_path), "HWLOC_PLUGINS_PATH": str(tmp_path)}
    variables["LD_PRELOAD"] = ""
    for command in (["python", "-c", code], ["ewald-density", model, "--d-min", "4", "--mtz", "factors.mtz"]):
        log = output_of(tmp_path / "env/bin" / command[0], *command[1:], **variables)
        loaded = set(re.findall(r"calling init: (\S+)", log.stderr))
        foreign = {path for path in loaded if not path.startswith((str(tmp_path), sys.base_prefix + "/lib/python"))}
        assert any("libstarpu" in path for path in loaded)
        assert {path for path in foreign if not re.search(RUNTIMES, path)} == set()
