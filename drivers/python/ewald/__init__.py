"""X-ray diffraction, Bragg integration and Gaussian grids on one task-graph engine. The manual is docs/python.md."""

from ewald._engine import Workers, allow_overwriting, configure, statistics, workers
from ewald._errors import ForkError, InputError, OverwriteError
from ewald._ewald import built_with_cuda, version

__version__ = version
__all__ = [
    "ForkError",
    "InputError",
    "OverwriteError",
    "Workers",
    "allow_overwriting",
    "built_with_cuda",
    "configure",
    "statistics",
    "workers",
]
