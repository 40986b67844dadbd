"""Brings the manual's page on speed, its chart and its recorded results up to date."""

import re
from pathlib import Path

from .chart import draw_chart
from .harness import SETUPS
from .results import Machine, Row, read_results, write_results

START, END = "<!-- scripts/bench --publish writes from here -->\n", "<!-- to here -->\n"


def plain(text: str) -> str:
    return re.sub(r"([\\|*`<>\[\]])", r"\\\1", " ".join(text.split()))


def rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    return f"{rounded(seconds)} s" if seconds >= 1 else f"{rounded(1e3 * seconds)} ms"


def percentage(share: float) -> str:
    return f"{100 * share:.0f} %" if share >= 0.0995 else f"{100 * share:.1f} %" if share >= 0.001 else "under 0.1 %"


def cell(machine: Machine, row: Row | None, peers: list[str]) -> str:
    if row is None:
        return ""
    parts = [f"**{duration(row.seconds)}**"]
    if row.baseline:
        parts.append(f"{rounded(row.baseline.seconds / row.seconds)} ×<sup>{peers.index(row.baseline.name) + 1}</sup>")
    if share := machine.share_of_floor(row):
        parts.append(percentage(share))
    return ", ".join(parts)


def section(machine: Machine) -> list[str]:
    rows = {(row.workload, row.setup): row for row in sorted(machine.rows, key=lambda row: row.workload)}
    setups = [setup for setup in SETUPS if any(row.setup == setup for row in machine.rows)]
    baselines = {row.baseline.name: row.baseline for row in rows.values() if row.baseline}
    lines = [f"### {plain(machine.hardware)}", "", f"| Workload | {' | '.join(f'`{setup}`' for setup in setups)} |"]
    lines.append("| --- " * (len(setups) + 1) + "|")
    for workload in dict.fromkeys(workload for workload, _ in rows):
        cells = [cell(machine, rows.get((workload, setup)), list(baselines)) for setup in setups]
        lines.append(f"| {plain(workload)} | {' | '.join(cells)} |")
    lines.append("")
    for number, (name, baseline) in enumerate(baselines.items(), 1):
        lines.append(f"{number}. {plain(name)}{'' if baseline.in_same_run() else ' (**not timed in the same run**)'}")
    lines.append("")
    for row in rows.values():
        if row.remarks:
            lines.append(f"- {plain(row.workload)}, `{row.setup}`: {plain('; '.join(row.remarks))}.")
    for setup in [setup for setup in ("core", "cores") if setup in machine.limits and setup in setups]:
        limits = machine.limits[setup]
        rates = f"{limits.operations / 1e9:.0f} billion multiply-adds and {limits.memory / 1e9:.0f} GB"
        lines.append(f"- The limits of `{setup}` are {rates} a second.")
    return [*lines, ""]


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
    tables = "\n".join(["", *(line for machine in ordered for line in section(machine)), ""])
    chart = draw_chart(ordered)
    write_results(record, ordered)
    page.write_text(before + START + re.sub(r"\n{3,}", "\n\n", tables) + END + after)
    (docs / "speed.svg").write_text(chart)
