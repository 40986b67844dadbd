"""Flux normalisation and merging of 66 million simulated observations of thaumatin stills."""

import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from .harness import Baseline, Bench, Failure

CELL = (57.8, 57.8, 150.6)
OBSERVATIONS = 66_000_000
ORIENTATIONS = 120  # Frames take these in turn, each with its own flux, scale, rocking width and noise.


def truth(hkl: NDArray[np.int64]) -> NDArray[np.float64]:
    """Exponentially distributed, and equal for equivalents under 4/mmm."""
    h, k, el = np.abs(hkl).T
    key = (np.maximum(h, k) * 256 + np.minimum(h, k)) * 256 + el
    return np.asarray(np.random.default_rng(1).exponential(1000, 1 << 22)[key])


def predict(
    random: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32], list[int]]:
    """Indices, dpsi and its size in rocking widths, to 1.8 Å at a wavelength of 1 Å, and each orientation's count."""
    hkl = np.mgrid[-32:33, -32:33, -83:84].reshape(3, -1).T
    length = np.linalg.norm(hkl / CELL, axis=1)
    inside = (length > 0) & (length < 1 / 1.8)
    hkl, length = hkl[inside], length[inside].astype(np.float32)
    direction = (hkl / CELL / length[:, None]).astype(np.float32)
    theta, width = np.arcsin(length / 2), (5e-4 + 4e-4 * length) / length
    rows, angles = [], []
    for beam in random.normal(size=(ORIENTATIONS, 3)).astype(np.float32):
        dpsi = -np.arcsin(np.clip(direction @ (beam / np.linalg.norm(beam)), -1, 1)) - theta
        rows.append(np.flatnonzero(abs(dpsi) < 3 * width))
        angles.append(dpsi[rows[-1]])
    chosen, dpsi = np.concatenate(rows), np.concatenate(angles)
    return hkl[chosen], dpsi, dpsi / width[chosen], [len(own) for own in rows]


def write_observations(path: Path, size: int) -> None:
    """Writes at least `size` of them."""
    random = np.random.default_rng(2)
    hkl, dpsi, widths, counts = predict(random)
    rounds, intensities = -(-size // len(hkl)), truth(hkl).astype(np.float32)
    frames = rounds * ORIENTATIONS
    with h5py.File(path, "w") as file:
        file.attrs.update(format="ewald-observations", version=1, space_group_hall_symbol="P 4abw 2nw")
        file["crystals/frame"] = np.arange(1, frames + 1)
        file["crystals/observations"] = np.tile(counts, rounds)
        file["crystals/wavelength"] = np.ones(frames)
        file["crystals/axes"] = np.tile(np.diag(CELL).ravel(), (frames, 1))
        fixed: dict[str, NDArray[np.generic]] = {
            "hkl": hkl.astype(np.int16),
            "dpsi": dpsi,
            "partiality": np.exp(-(widths**2) / 2),
            "rlp": np.ones_like(dpsi),
        }
        for i in range(rounds):
            flux, scale, narrowing = np.repeat(
                random.lognormal(0, [[0.3], [0.4], [0.2]], (3, ORIENTATIONS)).astype(np.float32), counts, axis=1
            )
            mean = flux * scale * intensities * np.exp(-narrowing * widths**2 / 2)
            sigma = np.sqrt(mean + 100)
            noisy = mean + sigma * random.standard_normal(len(mean), np.float32)
            for name, values in (fixed | {"i_prf": noisy, "sigma_prf": sigma, "background": flux}).items():
                shape = (rounds * len(hkl), *values.shape[1:])
                chunks = (1 << 15, *shape[1:])
                dataset = file.require_dataset(f"observations/{name}", shape, values.dtype, chunks=chunks)
                dataset[i * len(hkl) : (i + 1) * len(hkl)] = values


def check_merged(path: Path, least: float = 0.995) -> None:
    merged = np.loadtxt(path, delimiter=",", skiprows=1)
    correlation = np.corrcoef(merged[:, 4], truth(merged[:, :3].astype(np.int64)))[0, 1]
    if not correlation > least:
        raise Failure(f"the merged intensities correlate with the truth at {correlation:.4f}")


def run_flux(bench: Bench) -> None:
    for setup in bench.setups:
        statistics = bench.drive(setup, 9, "bench-flux", "--observations", str(OBSERVATIONS))  # It checks the bits.
        baseline = Baseline("one core streaming the same bytes, timed in this run", statistics["stream_seconds"])
        bench.time("bragg/flux_66m_resident", setup, partial(float, statistics["seconds"]), baseline)


def run_merge(bench: Bench) -> None:
    observations, merged = bench.scratch / "observations.h5", bench.scratch / "merged.csv"

    def whole_process(setup: str) -> float:
        start = time.perf_counter()
        statistics = bench.drive(
            setup, 1, "ewald-merge", observations, "--csv", merged, "--mtz", merged.with_suffix(".mtz")
        )
        seconds = time.perf_counter() - start
        check_merged(merged)
        each = statistics["peak_host_bytes"] / statistics["observations"]
        bench.remark(f"{statistics['seconds']:.2f} s in the graph, and {each:.0f} host bytes for each observation")
        return seconds

    written = 0
    for setup in bench.setups:
        size = 2_000_000 if setup == "core" else OBSERVATIONS
        if size != written:
            write_observations(observations, written := size)
        published = Baseline("Jungfraujoch's published time for ingest alone", 6.6) if size == OBSERVATIONS else None
        bench.time(f"bragg/merge_{size // 1_000_000}m_whole_process", setup, partial(whole_process, setup), published)
    observations.unlink()


def run(bench: Bench) -> None:
    if bench.wants("bragg/flux_66m_resident"):
        run_flux(bench)
    if bench.wants("bragg/merge"):
        run_merge(bench)
