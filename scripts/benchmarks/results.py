"""What runs of the benchmarks measured, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from .limits import Limits
from .roofline import bound_of

FORMAT, VERSION = "ewald-bench", 2


@dataclass(frozen=True)
class Baseline:
    """`name` says whose time it is. It holds the words "in this run" if it was, and else where it comes from."""

    name: str
    seconds: float

    def in_same_run(self) -> bool:
        return "in this run" in self.name


@dataclass
class Row:
    workload: str
    setup: str
    seconds: float
    baseline: Baseline | None = None
    remarks: list[str] = field(default_factory=list)


@dataclass
class Machine:
    hardware: str
    limits: dict[str, Limits]
    rows: list[Row] = field(default_factory=list)

    def share_of_roofline(self, row: Row) -> float | None:
        bound = bound_of(row.workload, row.setup, self.limits)
        return bound / row.seconds if bound else None

    def update(self, later: "Machine") -> None:
        for setup, limits in later.limits.items():  # Other work on a machine can only lower what a run measures.
            known = self.limits.get(setup, limits)
            self.limits[setup] = replace(
                limits, operations=max(known.operations, limits.operations), memory=max(known.memory, limits.memory)
            )
        self.rows = list({(row.workload, row.setup): row for row in self.rows + later.rows}.values())


def write_results(path: Path, machines: list[Machine]) -> None:
    """A line for each row, so that a change of the file shows what was measured again."""
    parts = []
    for machine in machines:
        head = json.dumps({key: value for key, value in asdict(machine).items() if key != "rows"})
        rows = ",\n".join("  " + json.dumps(asdict(row)) for row in machine.rows)
        parts.append(f' {head[:-1]}, "rows": [\n{rows}]}}')
    draft = path.with_name(path.name + ".part")
    draft.write_text(f'{{"format": "{FORMAT}", "version": {VERSION}, "machines": [\n' + ",\n".join(parts) + "]}\n")
    draft.replace(path)


def read_results(path: Path) -> list[Machine]:
    """Raises ValueError with a message that names the file."""
    try:
        content = json.loads(path.read_text())
        if (content.get("format"), content.get("version")) != (FORMAT, VERSION):
            raise ValueError(f"it is not of the format {FORMAT}, version {VERSION}")
        return [
            Machine(
                machine["hardware"],
                {setup: Limits(**limits) for setup, limits in machine["limits"].items()},
                [Row(**row | {"baseline": row["baseline"] and Baseline(**row["baseline"])}) for row in machine["rows"]],
            )
            for machine in content["machines"]
        ]
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path}: cannot be read as results of scripts/bench: {error}") from error
