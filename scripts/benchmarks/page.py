"""Brings the recorded results, and the tables of the manual's page on speed, up to date."""

import re
from dataclasses import dataclass
from pathlib import Path

from .results import Machine, Row, read_results, write_results

START, END = "<!-- scripts/bench --publish writes from here -->\n", "<!-- to here -->\n"


@dataclass(frozen=True)
class PageRow:
    """A row of the page. Its baseline is shown only if that is a peer's time."""

    job: str
    workload: str
    setup: str
    peer: str = ""


TABLES = {
    "Whole processes, with their outputs": (
        PageRow("900 frames of 1 megapixel to an MTZ file, nothing given", "bragg/process_900", "cores", "mxi 1.3.5"),
        PageRow("the same with the cell and group given", "bragg/sweep_900_whole_process", "core", "DIALS 3.26"),
        PageRow("900 frames of 18 megapixels of a virus, nothing given", "bragg/process_virus", "all"),
        PageRow("3600 frames of 4 megapixels, cell and group given", "bragg/sweep_3600_whole_process", "all"),
        PageRow(
            "5000 real stills of 6 megapixels, indexed and integrated", "bragg/stills_5000_to_h5_whole_process", "all"
        ),
        PageRow("the same, written for DIALS", "bragg/stills_5000_to_dials_whole_process", "all"),
        PageRow("66 million observations merged", "bragg/merge_66m_whole_process", "all"),
        PageRow("two SCF steps and forces of 64 waters in CP2K", "cp2k whole run", "cores", "CP2K 2026.2"),
        PageRow("a simulated image of 4.5 megapixels", "whole process, a_full_image", "all"),
    ),
    "Single calls, from host memory to host memory": (
        PageRow(
            "that image: 40 energies, 10 mosaic blocks, Gaussian peaks", "diffraction a_full_image", "all", "diffBragg"
        ),
        PageRow('the same with `shape = "square"`, the slowest shape', "diffraction a, square", "all"),
        PageRow("600 shoeboxes with 13 derivatives", "diffraction b_refinement", "all", "diffBragg"),
        PageRow("a real still, read, indexed and integrated", "bragg/frame_indexing", "core", "DIALS 3.26"),
        PageRow(
            "a still with its own wavelength and distance, ice masked, crystal given",
            "bragg/frame_varying_mask_ice",
            "all",
        ),
        PageRow("collocation for 64 waters", "h2o64_tzv2p collocate", "all", "CP2K"),
        PageRow("the same in a triclinic cell", "h2o64_triclinic collocate", "all", "CP2K"),
        PageRow("their integration with forces and virial", "h2o64_tzv2p forces+virial", "all", "CP2K"),
    ),
}


def plain(text: str) -> str:
    return re.sub(r"([\\|*`<>\[\]])", r"\\\1", " ".join(text.split()))


def rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    return f"{rounded(seconds)} s" if seconds >= 1 else f"{rounded(1e3 * seconds)} ms"


def hardware_of(machine: Machine, setup: str) -> str:
    processor, *gpus = machine.hardware.split("; ")
    if gpus and setup in ("gpu", "all"):
        return gpus[0]
    processor = re.sub(r"virtual |\(R\)| Processor", "", processor)
    return re.sub(r"\d+ threads", "1 thread", processor) if setup == "core" else processor


def line_of(shown: PageRow, machine: Machine, row: Row) -> str:
    peer = ratio = ""
    if shown.peer and row.baseline:
        peer = f"{shown.peer}: {duration(row.baseline.seconds)}{'' if row.baseline.in_same_run() else ', recorded'}"
        ratio = rounded(row.baseline.seconds / row.seconds)
    hardware, command = plain(hardware_of(machine, row.setup)), f"`'{row.workload}' --on {row.setup}`"
    return f"| {' | '.join([shown.job, duration(row.seconds), peer, ratio, hardware, command])} |"


def table(title: str, rows: tuple[PageRow, ...], machines: list[Machine]) -> list[str]:
    lines = [f"## {title}", "", "| Job | Ewald | Peer | Ratio | Hardware | `scripts/bench` |", "| --- " * 6 + "|"]
    for shown in rows:
        timed = [(m, r) for m in machines for r in m.rows if (r.workload, r.setup) == (shown.workload, shown.setup)]
        # A peer that ran beside Ewald says more than one that was recorded elsewhere.
        timed.sort(key=lambda pair: not (shown.peer and pair[1].baseline and pair[1].baseline.in_same_run()))
        lines += [line_of(shown, machine, row) for machine, row in timed[:1]]
    return [*lines, ""]


def check_rooflines(machines: list[Machine]) -> None:
    for machine in machines:
        for row in machine.rows:
            if (machine.share_of_roofline(row) or 0) > 1:
                raise ValueError(f"'{row.workload}' on {row.setup} beats its roofline bound, so one of them is wrong")


def publish(runs: list[Path], docs: Path) -> None:
    """A run's rows replace those of the same hardware, workload and setup. Raises ValueError before it writes."""
    record, page = docs / "speed.json", docs / "speed.md"
    machines: dict[str, Machine] = {}
    for path in ([record] if record.exists() else []) + runs:
        for machine in read_results(path):
            machines.setdefault(machine.hardware, machine).update(machine)
    before, start, rest = page.read_text().partition(START)
    _, end, after = rest.partition(END)
    if not start or not end:
        raise ValueError(f"{page}: the two comments around the tables are missing")
    ordered = sorted(machines.values(), key=lambda machine: "gpu" not in machine.limits)
    check_rooflines(ordered)
    tables = [line for title, rows in TABLES.items() for line in table(title, rows, ordered)]
    write_results(record, ordered)
    page.write_text(before + START + "\n".join(["", *tables, ""]) + END + after)
