"""Tables of columns, and the experiments that go with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ewald import _ewald
from ewald._arrays import as_numpy, on_host
from ewald._errors import InputError
from ewald._models import Experiment, Scan, scans_of

#: Columns of one length, which share the library's memory. `pandas.DataFrame(table, copy=False)` does too.
Table: TypeAlias = dict[str, NDArray[Any]]
#: A mapping of columns, a data frame, or a structured array.
TableLike: TypeAlias = Mapping[str, Any] | Any
#: The experiments, the entries and the columns. An entry is a run of rows, and has these numbers.
Packed: TypeAlias = tuple[Sequence[Experiment], NDArray[np.int64], Table]
FRAME, COUNT, SHARES_FRAME, STARTS_SWEEP, EXPERIMENT = range(5)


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
    columns: Table = {}
    keys: Any = _field_names(table) or (table.columns if hasattr(table, "columns") else table)
    first = shape = None
    for key in keys:
        column = table[key]
        if type(column) is not np.ndarray or column.dtype.kind not in "biufc":
            if _is_text(column):
                continue
            column = as_numpy(column, f"{name}[{key!r}]")
        if column.shape != shape:
            if column.ndim != 1:
                raise InputError(f"{name}[{key!r}]: its shape is {column.shape}, but a column has one dimension")
            if shape is not None:
                raise InputError(f"{name}[{key!r}]: it has {len(column)} rows, but {first!r} has {shape[0]}")
            first, shape = key, column.shape
        columns[str(key)] = column
    return columns


def _is_text(column: Any) -> bool:
    if isinstance(column, str) or not (isinstance(column, Sequence) or len(getattr(column, "shape", ())) == 1):
        return False
    return isinstance(next(iter(column), None), str)


def _keys_of(columns: Table, experiments: int, is_sweep: bool) -> list[NDArray[Any]]:
    """Takes out the columns experiment, frame and crystal, or makes them up."""
    rows = len(next(iter(columns.values()), ()))
    experiment, frame, crystal = (columns.pop(key, None) for key in ("experiment", "frame", "crystal"))
    if frame is None and is_sweep:
        raise InputError("table: a sweep needs the column 'frame'")
    if experiment is None and experiments > 1:
        if is_sweep or frame is None:
            raise InputError(f"table: {experiments} experiments need the column 'experiment'")
        experiment = on_host(frame, "table['frame']", np.int32) - 1
    if experiment is None:
        experiment = np.zeros(rows, np.int32)
    if frame is None:
        frame = on_host(experiment, "table['experiment']", np.int64) + 1
    return [experiment, frame, np.zeros(rows, np.int32) if crystal is None else crystal]


def _with_every_frame(entries: NDArray[np.int64], scan: Scan) -> NDArray[np.int64]:
    """Spots are linked from frame to frame, so a frame without any has an entry too."""
    places = entries[:, FRAME] - scan.first_frame
    if (outside := (places < 0) | (places >= scan.frames)).any():
        raise InputError(f"table: the scan has no frame {entries[outside, FRAME][0]}")
    whole = np.zeros((scan.frames, entries.shape[1]), np.int64)
    whole[:, FRAME] = np.arange(scan.frames) + scan.first_frame
    whole[:, COUNT] = np.bincount(places, entries[:, COUNT], scan.frames)
    whole[:1, STARTS_SWEEP] = 1
    return whole


def packed(dataset: Dataset, name: str) -> Packed:
    """As the library has it. The columns are copied only if their rows are out of order."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"{name}: expected a Dataset, not {type(dataset).__name__}")
    if not isinstance(dataset.experiments, Sequence):
        raise TypeError(f"{name}.experiments: expected a list, not {type(dataset.experiments).__name__}")
    experiments = dataset.experiments
    columns = columns_of(dataset.table, "table")
    scans = scans_of(experiments)
    is_sweep = bool(scans) or "phi" in columns
    experiment, frame, crystal = _keys_of(columns, len(experiments), is_sweep)
    entries = _ewald.entries_of(experiment, frame, crystal, len(experiments), is_sweep)
    if entries is None:
        keys = [frame, crystal, experiment] if is_sweep else [crystal, frame, experiment]
        order = np.lexsort([*(columns[key] for key in "lkh" if key in columns), *keys])
        columns = {key: column[order] for key, column in columns.items()}
        entries = _ewald.entries_of(experiment[order], frame[order], crystal[order], len(experiments), is_sweep)
        assert entries is not None
    if scans and len(experiments) == 1 and "sigma" not in columns:
        entries = _with_every_frame(entries, scans[0])
    return experiments, entries, columns
