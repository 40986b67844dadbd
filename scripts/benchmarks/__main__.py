"""Times Ewald's workloads. Each result is checked before its time is printed."""

import argparse
import importlib
import json
import os
import pkgutil
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from .harness import SETUPS, Bench, Failure, execute


def gpu_names() -> list[str]:
    try:
        query = ("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
        return execute(*query).splitlines() if shutil.which("nvidia-smi") else []
    except Failure:
        return []


def processor() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else 'unknown processor'}, {len(os.sched_getaffinity(0))} threads"


def print_sharing(bench: Bench) -> None:
    """What using every worker gains or loses against the better kind alone."""
    times = {(row["workload"], row["setup"]): row["seconds"] for row in bench.rows}
    for (workload, setup), both in times.items():
        if setup != "all" or (workload, "cores") not in times or (workload, "gpu") not in times:
            continue
        cores, gpu = times[workload, "cores"], times[workload, "gpu"]
        added = (1 / both - 1 / gpu) * cores
        print(
            f"{workload:44} all take {both / min(cores, gpu):5.3f} x the better kind's time"
            f" ({1e3 * (both - min(cores, gpu)):+.2f} ms); the cores add {added:+4.0%} of their own rate"
        )


def main() -> int:
    gpus = gpu_names()
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the workloads whose names hold one of these")
    parser.add_argument(
        "--on",
        default="core,cores,gpu,all" if gpus else "core,cores",
        help="some of: core (one), cores (all), gpu (one, without cores), all (default: %(default)s)",
    )
    parser.add_argument("--options", default="", help="more options for the drivers, as in --options='--sched lws'")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    arguments = parser.parse_args()
    setups = arguments.on.split(",")
    if unknown := set(setups) - set(SETUPS):
        parser.error(f"--on: unknown {', '.join(sorted(unknown))}; the known ones are {', '.join(SETUPS)}")

    hardware = "; ".join([processor(), *gpus])
    print(f"{hardware}\n{'workload':44} {'on':6} {'Ewald':>14} {'baseline':>15} {'ratio':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(setups, arguments.patterns, Path(scratch), shlex.split(arguments.options))
        for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
            if module.name not in ("__main__", "harness"):
                importlib.import_module(f"benchmarks.{module.name}").run(bench)
    print_sharing(bench)
    if arguments.json:
        arguments.json.write_text(json.dumps({"version": 1, "hardware": hardware, "rows": bench.rows}, indent=2))
    if not bench.rows and not bench.failures:
        print("No workload ran.", file=sys.stderr)
    return 0 if bench.rows and not bench.failures else 1


if __name__ == "__main__":
    sys.exit(main())
