"""Tables of columns, and the experiments that go with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ewald._arrays import as_numpy, on_host
from ewald._errors import InputError
from ewald._models import Experiment, Scan

#: Columns of one length, which share the library's memory. `pandas.DataFrame(table, copy=False)` does too.
Table: TypeAlias = dict[str, NDArray[Any]]
#: A mapping of columns, a data frame, or a structured array.
TableLike: TypeAlias = Mapping[str, Any] | Any
Packed: TypeAlias = tuple[Sequence[Experiment], Table, Table]

_KEYS = ("experiment", "frame", "crystal")


@dataclass
class Dataset:
    """What one step of processing hands to the next.

    Each row names its `experiment` in the list, its `frame` by number, and its `crystal`: from 0 on a still, or the
    count of its sweep. Rows may be dropped or reordered. Without those columns, all rows are of one experiment, frame
    or crystal, except that stills take their frame from their experiment, and the reverse.
    """

    experiments: Sequence[Experiment]
    table: TableLike

    def __len__(self) -> int:
        return len(next(iter(columns_of(self.table, "table").values()), ()))

    def __getitem__(self, rows: Any) -> "Dataset":
        """The rows that a mask, a slice or a list of indices chooses."""
        return Dataset(self.experiments, {key: own[rows] for key, own in columns_of(self.table, "table").items()})


def is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns") or bool(_field_names(value))


def _field_names(value: Any) -> Sequence[str] | None:
    return getattr(getattr(value, "dtype", None), "names", None)


def columns_of(table: TableLike, name: str) -> Table:
    """Columns of text are left out."""
    if not is_table(table):
        raise TypeError(f"{name}: expected a mapping of columns or a data frame, not {type(table).__name__}")
    columns = {}
    keys: Any = _field_names(table) or (table.columns if hasattr(table, "columns") else table)
    for key in keys:
        values = table[key]
        if len(np.shape(values)) == 1 and len(values) > 0 and isinstance(next(iter(values)), str):
            continue
        column = columns[str(key)] = as_numpy(values, f"{name}[{key!r}]")
        first = next(iter(columns))
        if column.ndim != 1:
            raise InputError(f"{name}[{key!r}]: its shape is {column.shape}, but a column has one dimension")
        if len(column) != len(columns[first]):
            raise InputError(f"{name}[{key!r}]: it has {len(column)} rows, but {first!r} has {len(columns[first])}")
    return columns


def unpacked(experiments: list[Experiment], entries: Table, columns: Table) -> Dataset:
    """From the library's table, whose entries are runs of rows."""
    places = np.arange(len(entries["count"]))
    if entries["starts_sweep"].any():
        crystal = np.cumsum(entries["starts_sweep"]) - 1
    else:
        crystal = places - np.maximum.accumulate(np.where(entries["shares_frame"], 0, places))
    keys = entries["experiment"].astype(np.int32), entries["frame"], crystal.astype(np.int32)
    expanded = {name: np.repeat(key, entries["count"]) for name, key in zip(_KEYS, keys, strict=True)}
    return Dataset(experiments, expanded | columns)


def _keys_of(columns: Table, experiments: Sequence[Experiment], is_sweep: bool) -> NDArray[np.int64]:
    """A row for each of _KEYS."""
    rows = len(next(iter(columns.values()), ()))
    given = {key: on_host(columns.pop(key), f"table[{key!r}]", np.int64) for key in _KEYS if key in columns}
    if "frame" not in given and is_sweep:
        raise InputError("table: a sweep needs the column 'frame'")
    if "experiment" not in given and len(experiments) > 1:
        if is_sweep or "frame" not in given:
            raise InputError(f"table: {len(experiments)} experiments need the column 'experiment'")
        given["experiment"] = given["frame"] - 1
    experiment = given.get("experiment", np.zeros(rows, np.int64))
    if experiments and (absent := (experiment < 0) | (experiment >= len(experiments))).any():
        raise InputError(f"table: a row names the experiment {experiment[absent][0]}, but there are {len(experiments)}")
    return np.stack([experiment, given.get("frame", experiment + 1), given.get("crystal", np.zeros(rows, np.int64))])


def _starts_of_runs(keys: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.flatnonzero(np.concatenate([[keys.shape[1] > 0], (keys[:, 1:] != keys[:, :-1]).any(axis=0)]))


def _with_every_frame(entries: Table, sweep: Experiment) -> Table:
    """Spots are linked from frame to frame, so a frame without any has an entry too."""
    assert sweep.scan is not None
    frames = np.arange(sweep.scan.frames) + sweep.scan.first_frame
    if (outside := ~np.isin(entries["frame"], frames)).any():
        raise InputError(f"table: the scan has no frame {entries['frame'][outside][0]}")
    counts = np.bincount(entries["frame"] - frames[0], entries["count"], len(frames))
    none = np.zeros(len(frames), np.int64)
    return {
        "frame": frames,
        "count": counts,
        "experiment": none,
        "shares_frame": none,
        "starts_sweep": frames == frames[0],
    }


def packed(dataset: Dataset, name: str) -> Packed:
    """The reverse of `unpacked`. The columns are copied only if their rows are out of order."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{name}: expected a Dataset, not {type(dataset).__name__}")
    if not isinstance(dataset.experiments, Sequence):
        raise TypeError(f"{name}.experiments: expected a list, not {type(dataset.experiments).__name__}")
    experiments = dataset.experiments
    columns = columns_of(dataset.table, "table")
    has_scan = any(isinstance(getattr(own, "scan", None), Scan) for own in experiments)
    is_sweep = has_scan or "phi" in columns
    keys = _keys_of(columns, experiments, is_sweep)
    experiment, frame, crystal = range(3)
    by_significance = [frame, crystal, experiment] if is_sweep else [crystal, frame, experiment]
    starts = _starts_of_runs(keys)
    if (np.diff(np.lexsort(keys[:, starts][by_significance])) != 1).any():
        order = np.lexsort([*(columns[key] for key in "lkh" if key in columns), *keys[by_significance]])
        keys, columns = keys[:, order], {key: column[order] for key, column in columns.items()}
        starts = _starts_of_runs(keys)
    runs = keys[:, starts]
    changes = np.diff(runs, prepend=runs[:, :1] - 1) != 0
    entries = {
        "experiment": runs[experiment] if experiments else np.zeros_like(starts),
        "frame": runs[frame],
        "count": np.diff(starts, append=keys.shape[1]),
        "shares_frame": ~changes[frame] & (runs[crystal] > 0) & (not is_sweep),
        "starts_sweep": (changes[experiment] | changes[crystal]) & is_sweep,
    }
    if has_scan and len(experiments) == 1 and "sigma" not in columns:
        entries = _with_every_frame(entries, experiments[0])
    return experiments, entries, columns
