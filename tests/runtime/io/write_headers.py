"""Writes a plain NXmx master into a folder, and masters that say the same, or nearly, in other ways."""

import os
import sys
import zlib
from collections.abc import Sequence

import h5py
import numpy as np

DETECTOR = "/entry/instrument/detector/"
BEAM = "/entry/instrument/beam/"
SHIFT, OMEGA = DETECTOR + "transformations/shift", "/entry/sample/transformations/omega"
FRAMES = 6


def put(file: h5py.File, name: str, value: object, **attributes: object) -> None:
    if name in file:
        del file[name]
    file[name] = value
    file[name].attrs.update(attributes)


def step(file: h5py.File, name: str, value: object, units: str, vector: Sequence[float], depends_on: str = ".") -> None:
    kind = "rotation" if units == "deg" else "translation"
    put(file, name, value, units=units, vector=vector, depends_on=depends_on, transformation_type=kind)


def module(file: h5py.File, name: str, depends_on: str, rows: range = range(20)) -> None:
    step(file, f"{DETECTOR}{name}/fast_pixel_direction", 0.1, "mm", (-1, 0, 0), depends_on)
    step(file, f"{DETECTOR}{name}/slow_pixel_direction", 0.1, "mm", (0, -1, 0), depends_on)
    put(file, f"{DETECTOR}{name}/data_origin", [rows.start, 0])
    put(file, f"{DETECTOR}{name}/data_size", [len(rows), 30])


def master(name: str, nxmx: bool = True, seed: int = 0) -> h5py.File:
    """Stills on 30 x 20 pixels of 0.1 mm at 50 mm, with the beam at (12, 7)."""
    file = h5py.File(f"{name}.h5", "w")
    file["/entry/data/data"] = np.random.default_rng(seed).poisson(3, (FRAMES, 20, 30)).astype(np.uint16)
    file[BEAM + "incident_wavelength"] = 1.0
    for key, value in {"x_pixel_size": 1e-4, "distance": 0.05, "beam_center_x": 12, "beam_center_y": 7}.items():
        file[DETECTOR + key] = value
    if nxmx:
        file["/entry/definition"] = "NXmx"
        step(file, SHIFT, 1.0, "mm", (1.2, 0.7, 50))
        module(file, "module", SHIFT)
    return file


def scan(file: h5py.File, angles: Sequence[float], width: float) -> None:
    put(file, "/entry/sample/depends_on", OMEGA)
    step(file, OMEGA, angles, "deg", (-1, 0, 0))
    put(file, OMEGA + "_end", np.add(angles, width))


def write_geometries() -> None:
    master("plain").close()
    master("older", nxmx=False).close()
    with master("upstream") as file:
        step(file, SHIFT, 1.0, "mm", (1.2, 0.7, -50))
    with master("centreless") as file:
        step(file, SHIFT, 50.0, "mm", (0, 0, 1))
    for name in ("lab_directions", "lab_directions_on_arm"):
        with master(name) as file:
            module(file, "module", ".")
            step(file, DETECTOR + "transformations/orientation", 180.0, "deg", (0, 0, 1), SHIFT)
            put(file, DETECTOR + "depends_on", "transformations/orientation")
            if name.endswith("arm"):
                step(file, DETECTOR + "transformations/two_theta", [30.0] * FRAMES, "deg", (-1, 0, 0))
                file[SHIFT].attrs["depends_on"] = "two_theta"
    with master("older_on_arm", nxmx=False) as file:
        put(file, DETECTOR + "goniometer/two_theta", [30.0] * FRAMES)
    with master("older_mirrored", nxmx=False) as file:
        put(file, DETECTOR + "geometry/orientation/value", [1.0, 0, 0, 0, -1, 0])
    with master("untyped") as file:
        step(file, DETECTOR + "transformations/turn", 180.0, "deg", (0, 0, 1))
        step(file, SHIFT, 1.0, "mm", (-1.2, -0.7, 50), "turn")
        put(file, DETECTOR + "transformations/gravity", np.nan, vector=(0, -1, 0), depends_on=".")
        put(file, DETECTOR + "transformations/turn", 180.0, units="deg", vector=(0, 0, 1), depends_on="gravity")
    with master("region") as file:
        module(file, "module", SHIFT, range(5, 20))
    with master("distance_in_wrong_unit", nxmx=False) as file:
        put(file, DETECTOR + "distance", 50.0, units="m")
    with master("moving") as file:
        step(file, SHIFT, [1.0, 1, 1, 2, 2, 2], "mm", (1.2, 0.7, 50))
        scan(file, range(FRAMES), 1)
    with master("modules") as file:
        del file[DETECTOR + "module"]
        for name, rows in (("a", range(10, 20)), ("b", range(10))):
            module(file, name, SHIFT, rows)


def write_fields() -> None:
    with master("described") as file:
        put(file, "/entry/data/data_scaling_factor", 0.1)
        put(file, "/entry/data/data_offset", -400)
        put(file, DETECTOR + "sensor_material", "CdTe")
        put(file, DETECTOR + "sensor_thickness", 0.75, units="mm")
        put(file, BEAM + "incident_wavelength", [0.5, 0.5, 0, 0.51, np.nan, 0.5])
        put(file, BEAM + "incident_polarization_stokes", [2, -1.6, 0, 0])
    with master("module_cutoff", nxmx=False) as file:
        put(file, DETECTOR + "detectorSpecific/detectorModule_000/countrate_correction_count_cutoff", 2500)
    for name, saturation in (("widened", 65535), ("summed", 700000), ("unset_saturation", 0)):
        with master(name) as file:
            put(file, "/entry/data/data", file["/entry/data/data"][()].astype(np.int32))
            put(file, DETECTOR + "bit_depth_readout", 16)
            put(file, DETECTOR + "saturation_value", saturation)
    for name, thickness in (("corrected", 0.45), ("thickness_in_wrong_unit", 450)):
        with master(name) as file:
            put(file, DETECTOR + "sensor_material", "Si")
            put(file, DETECTOR + "sensor_thickness", thickness, units="mm")
            put(file, DETECTOR + "efficiency_correction_applied", name == "corrected")
    with master("energy") as file:
        del file[BEAM + "incident_wavelength"]
        put(file, BEAM + "incident_energy", 24.79684, units="keV")
    with master("spectra") as file:
        put(file, BEAM + "incident_wavelength", np.ones((FRAMES, 3)))
    with master("signal") as file:
        file["/entry/data/frames"] = file["/entry/data/data"][:2]
        file["/entry/data"].attrs["signal"] = "frames"
    with master("data_of_detector") as file:
        file.move("/entry/data/data", DETECTOR + "data")
    with master("masked") as file:
        put(file, DETECTOR + "pixel_mask", np.eye(20, 30, dtype=np.uint32) << 16)
    with master("masked_below") as file:
        put(file, DETECTOR + "pixel_mask", np.eye(20, 30, -1, dtype=np.uint32) << 16)
    with h5py.File("mask.h5", "w") as file:
        file["my/mask"] = np.eye(20, 30, 1, dtype=bool)
    with h5py.File("inverted.h5", "w") as file:
        file["mask"] = 1 - np.eye(20, 30)
    for folder, seed in (("first", 1), ("copy", 1), ("second", 2)):
        os.mkdir(folder)
        with master(f"{folder}/run", seed=seed) as file:
            put(file, BEAM + "incident_wavelength", 1 + 0.01 * np.arange(FRAMES))


def write_scans() -> None:
    for name, angles, width in (
        ("sweep", [357, 358, 359, 0, 1, 2], 1),
        ("triggers", [0, 0.5, 1, 0, 0.5, 1], 0.5),
        ("screening", [0, 45, 90, 135, 180, 225], 0.5),
        ("turned_stills", [0, 1, 2, 3, 4, 5], 0),
    ):
        with master(name) as file:
            scan(file, angles, width)
    with master("one_end") as file:
        scan(file, range(FRAMES), 1)
        put(file, OMEGA + "_end", FRAMES)
    with master("width_alone", nxmx=False) as file:
        put(file, "/entry/sample/goniometer/omega_range_average", 0.25)
    with master("phi", nxmx=False) as file:
        put(file, "/entry/sample/goniometer/omega", [20.0] * FRAMES)
        put(file, "/entry/sample/goniometer/phi", 5 - 0.25 * np.arange(FRAMES))


def write_virtual_masters() -> None:
    shape = (FRAMES, 20, 30)
    for first, end in ((0, 3), (0, 5), (2, 6)):
        layout = h5py.VirtualLayout((end - first, 20, 30), np.uint16)
        layout[:] = h5py.VirtualSource("plain.h5", "/entry/data/data", shape)[first:end]
        with master(f"frames_{first}_{end}") as file:
            del file["/entry/data/data"]
            file.create_virtual_dataset("/entry/data/data", layout)
    for name in ("sound", "short_gzip", "short_lz4"):
        with h5py.File(f"{name}.h5", "w") as file:
            packing = {"compression": 32004, "allow_unknown_filter": True} if "lz4" in name else {"compression": "gzip"}
            data = file.create_dataset("data", shape, np.uint16, chunks=(1, 20, 30), **packing)
            for frame in range(FRAMES):
                pixels = b"\1" * (600 if frame == 3 and name != "sound" else 1200)
                size = len(pixels).to_bytes(4, "big")  # Of the whole, of a block, and of a block that is not packed.
                chunk = bytes(4) + 3 * size + pixels if "lz4" in name else zlib.compress(pixels)
                data.id.write_direct_chunk((frame, 0, 0), chunk)
        layout, source = h5py.VirtualLayout(shape, np.uint16), h5py.VirtualSource(f"{name}.h5", "data", shape)
        layout[:, :10], layout[:, 10:] = source[:, :10], source[:, 10:]
        with master(f"halves_of_{name}") as file:
            del file["/entry/data/data"]
            file.create_virtual_dataset("/entry/data/data", layout)


os.chdir(sys.argv[1])
write_geometries()
write_fields()
write_scans()
write_virtual_masters()
