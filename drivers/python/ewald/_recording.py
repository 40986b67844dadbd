"""Simulated frames, with background and noise."""

import operator
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ewald import _ewald
from ewald._engine import Path
from ewald._frames import Frame
from ewald._models import Experiment
from ewald._shots import Case, as_shot


class Recording:
    """A case's frames as its detector records them: with `[background]`, and with the noise of `[readout]`.

    Each is simulated when it is asked for, and has the same noise every time. Processing takes them as they are, and
    those of a rotation with `experiment`.
    """

    experiment: Experiment  #: What the frames' header says: the beam, the detector and any scan.

    def __init__(self, case: Case) -> None:
        self._native = _ewald.record(as_shot(case)._case)
        self._count, (self.experiment,) = self._native.parts()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Frame:
        """In photons, and counted from 0. A pixel that is blind or saturated lies outside the trusted range."""
        assert self.experiment.beam is not None and self.experiment.detector is not None
        pixels = self._native.pixels(range(self._count)[operator.index(index)])
        return Frame(pixels, self.experiment.beam, self.experiment.detector)

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(self._count))

    @property
    def background(self) -> NDArray[np.float32]:
        """The mean photons that water and air add to each pixel, or -1 where it is blind."""
        return self._native.background().copy()

    def write(self, path: Path) -> None:
        """Writes one NXmx file, or for a name like x_####.cbf a file for each frame."""
        _ewald.write_recording(self._native, path)
