"""What a driver's CUDA kernels keep busy, by Nsight Compute's counters."""

import csv
import re
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

LAUNCHES = 150  # Each is replayed, so a stream is cut short.
NAME_WIDTH = 54
TIME = "gpu__time_duration.sum"
# In per cent of the whole GPU's peak while the kernel runs, so a launch that is too small for it scores low.
UNITS = {
    "issue": "sm__inst_issued.avg.pct_of_peak_sustained_elapsed",
    "FP64": "sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_elapsed",
    "L1": "l1tex__data_pipe_lsu_wavefronts.avg.pct_of_peak_sustained_elapsed",
    "memory": "dram__throughput.avg.pct_of_peak_sustained_elapsed",
    "warps": "sm__warps_active.avg.pct_of_peak_sustained_elapsed",
}

Launch = dict[str, float]


def short_name(signature: str) -> str:
    """Without namespaces and arguments. ncu writes an unnamed namespace in two ways."""
    return re.sub(r"^void |\w+::(<unnamed>::)?|unnamed>::|\([^()]*\)$", "", signature)[:NAME_WIDTH]


def read_launches(text: str) -> dict[str, list[Launch]]:
    """By kernel, from the raw page as CSV, among ncu's messages and with a row of units."""
    launches = defaultdict(list)
    for row in csv.DictReader(line for line in text.splitlines() if line.startswith('"')):
        if row["ID"]:
            launch = {key: float(row[key].replace(",", "")) for key in (TIME, *UNITS.values())}
            launches[short_name(row["Kernel Name"])].append(launch)
    return launches


def table(program: str, launches: dict[str, list[Launch]]) -> str:
    """The longest first. A launch weighs as much as it takes."""
    totals = {name: sum(launch[TIME] for launch in own) for name, own in launches.items()}
    lines = [f"  {program:{NAME_WIDTH}} launches {'in all':>12}" + "".join(f"{unit:>8}" for unit in UNITS)]
    for name, total in sorted(totals.items(), key=lambda entry: -entry[1]):
        shares = (sum(launch[key] * launch[TIME] for launch in launches[name]) / total for key in UNITS.values())
        line = f"  {name:{NAME_WIDTH}} {len(launches[name]):8} {total / 1e6:9.3f} ms"
        lines.append(line + "".join(f"{share:6.0f} %" for share in shares))
    return "\n".join(lines)


def profile(command: Sequence[str | Path], log: Path) -> str:
    """A table of the command's first launches. Raises ValueError, with ncu's words, if none was measured."""
    options = ["--clock-control", "none", "--cache-control", "none", "--launch-count", str(LAUNCHES), "--kill", "yes"]
    options += ["--metrics", ",".join([TIME, *UNITS.values()]), "--page", "raw", "--print-units", "base", "--csv"]
    log.write_text("")
    # The status says nothing, since the driver may be killed.
    result = subprocess.run(["ncu", *options, "--log-file", log, *command], check=False, capture_output=True, text=True)
    if launches := read_launches(log.read_text()):
        return table(Path(command[0]).name, launches)
    raise ValueError(f"ncu measured no kernel\n{log.read_text()}{result.stdout}{result.stderr}")
