"""Runs the examples of docs/python.md."""

import os
import re
from pathlib import Path

import pytest
from support import run

PAGE = Path(__file__).resolve().parents[3] / "docs/python.md"
SECTIONS = {
    section.split("\n")[0]: "\n".join(blocks)
    for section in re.split(r"(?m)^## ", PAGE.read_text())
    if (blocks := re.findall(r"(?ms)^```python\n(.*?)^```", section))
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With what the page takes for the reader's own files."""
    folder = tmp_path_factory.mktemp("manual")
    (folder / "docs").symlink_to(PAGE.parent)
    run("ewald-pipeline", PAGE.parent / "examples/experiment.toml", "--frames", 24, "-o", folder, "--write-frames")
    (folder / "frames.nxs").rename(folder / "run7_master.h5")
    (folder / "truth.mtz").rename(folder / "known.mtz")
    return folder


@pytest.mark.filterwarnings("ignore::ewald.DoubtfulResult")
@pytest.mark.parametrize("title", SECTIONS)
def test_the_examples_run(title, folder, monkeypatch):
    for package in set(re.findall(r"\b(torch|pyscf|pandas|gemmi)\b", SECTIONS[title])):
        if package in ("torch", "pyscf") and not os.getenv("EWALD_FULL_TESTS"):
            pytest.skip("slow; set EWALD_FULL_TESTS=1")
        pytest.importorskip(package)
    monkeypatch.chdir(folder)
    exec("import numpy as np\nimport ewald\n" + SECTIONS[title], {})
