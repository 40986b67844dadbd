"""Times Ewald's workloads. Each result is checked before its time is printed."""

import argparse
import importlib
import os
import pkgutil
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from .harness import SETUPS, Bench, Failure, execute
from .limits import find_limits
from .page import publish
from .results import Machine

FOLDER = Path(__file__).resolve().parent


def gpu_names() -> list[str]:
    try:
        query = ("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
        return execute(*query).splitlines() if shutil.which("nvidia-smi") else []
    except Failure:
        return []


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    vectors = " with AVX-512" if " avx512f" in info else " with AVX2" if " avx2" in info else ""
    kind = "virtual " if " hypervisor" in info else ""
    return f"{kind}{name[1] if name else 'unknown processor'}{vectors}, {len(os.sched_getaffinity(0))} threads"


def run_workloads(bench: Bench) -> None:
    """Every module here that has a function `run` holds some."""
    for name in [module.name for module in pkgutil.iter_modules([str(FOLDER)]) if module.name != "__main__"]:
        module = importlib.import_module(f"benchmarks.{name}")
        try:
            if hasattr(module, "run"):
                module.run(bench)
        except Failure as failure:
            bench.failures += 1
            print(f"{name}: FAILED: {failure}")
        bench.save()


def print_sharing(machine: Machine) -> None:
    """What using every worker gains or loses against the better kind alone."""
    times = {(row.workload, row.setup): row.seconds for row in machine.rows}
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
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--ncu", action="store_true", help="after each row on 'gpu', profile its kernels with ncu")
    parser.add_argument(
        "--publish",
        nargs="*",
        type=Path,
        metavar="JSON",
        help="run nothing, but add these results to speed.json, and write speed.md's tables from that",
    )
    parser.add_argument("--docs", type=Path, default=FOLDER.parents[1] / "docs", help="the folder of those two")
    arguments = parser.parse_args()
    setups = arguments.on.split(",")
    if unknown := set(setups) - set(SETUPS):
        parser.error(f"--on: unknown {', '.join(sorted(unknown))}; the known ones are {', '.join(SETUPS)}")
    if arguments.ncu and not ("gpu" in setups and shutil.which("ncu")):
        parser.error("--ncu needs 'gpu' among --on, and Nsight Compute's ncu on the PATH")

    if arguments.publish is not None:
        try:
            publish(arguments.publish, arguments.docs)
        except (OSError, ValueError) as error:
            parser.error(str(error))
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        options = shlex.split(arguments.options)
        machine = Machine("; ".join([processor(), *gpus]), find_limits(gpus, Path(scratch)))
        if options:
            machine.hardware += f"; with {shlex.join(options)}"
        print(
            f"{machine.hardware}\n{'workload':44} {'on':6} {'Ewald':>14} {'roofline':>8} {'baseline':>15} {'ratio':>11}"
        )
        bench = Bench(setups, arguments.patterns, Path(scratch), options, machine, arguments.json, arguments.ncu)
        run_workloads(bench)
    print_sharing(machine)
    if not machine.rows and not bench.failures:
        print("No workload ran.", file=sys.stderr)
    return 0 if machine.rows and not bench.failures else 1


if __name__ == "__main__":
    sys.exit(main())
