"""Run with build/python in PYTHONPATH and build/bin in PATH, as ctest does."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import run

import ewald

ROOT = Path(__file__).resolve().parents[3]


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with EWALD_FULL_TESTS=1")


def pytest_collection_finish(session):
    """gradcheck wants the same bits from every call. With GPUs, only this option gives those."""
    if os.getenv("EWALD_FULL_TESTS") and any("gradcheck" in item.name for item in session.items):
        ewald.configure(reproducible=True)


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.getenv("EWALD_FULL_TESTS"):
        pytest.skip("slow; set EWALD_FULL_TESTS=1")


@pytest.fixture(scope="session")
def examples():
    return ROOT / "docs/examples"


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.getenv("EWALD_SHARED", ROOT.parent / "shared"))
    if not folder.is_dir():
        pytest.skip("no reference data")
    return folder


@pytest.fixture(scope="session")
def stills(examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stills")
    run("ewald-pipeline", examples / "experiment.toml", "--frames", 16, "-o", folder, "--write-frames")
    return folder / "frames.nxs"


@pytest.fixture(scope="session")
def sweep(examples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    run("ewald-pipeline", examples / "sweep.toml", "--frames", 24, "-o", folder, "--write-frames")
    return folder / "frames.nxs"


@pytest.fixture(scope="session")
def dials_python():
    cache = Path(os.getenv("EWALD_CACHE", Path.home() / ".cache/ewald"))
    python = next(cache.glob(f"dials-*/bin/python3.{sys.version_info.minor}"), None)
    if python is None:
        pytest.skip("scripts/install-dials has not run, or its Python is another")
    return python


def pytest_terminal_summary(terminalreporter):
    """A report in GoogleTest's form, so that scripts/test counts these tests and lists what they skip."""
    if not (folder := os.getenv("GTEST_OUTPUT", "").removeprefix("json:")).endswith("/"):
        return
    forms = {"passed": {"result": "COMPLETED"}, "skipped": {}, "failed": {"failures": 1}, "error": {"failures": 1}}
    suites = [
        {"name": Path(report.fspath).name, "testsuite": [form]}
        for outcome, form in forms.items()
        for report in terminalreporter.stats.get(outcome, [])
    ]
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "python.json").write_text(json.dumps({"testsuites": suites}))
