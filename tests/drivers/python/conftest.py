"""Run with build/python in PYTHONPATH and build/bin in PATH, as ctest does."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with EWALD_FULL_TESTS=1")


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
