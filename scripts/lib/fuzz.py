"""Fuzzes Ewald's parsers and decoders. Findings and the growing corpus are kept in the build folder, under fuzz/."""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["EWALD_BUILD_DIR"]).resolve()
WORK = BUILD / "fuzz"
COMPILER = shutil.which("clang++-14") or "clang++"

TEXT = ["runtime/io/text/spelling.cpp", "runtime/io/text/text_table.cpp"]
EXPT = ["runtime/io/dials/expt_input.cpp", "runtime/model/detector.cpp"]
PIXELS = ["codelets/bragg/frames/decode.cpp", "runtime/bragg/frame.cpp"]
IMAGE = ["runtime/io/images/header_models.cpp", "runtime/io/images/image_file.cpp"]
HDF5 = ["runtime/io/hdf5*.cpp"]
LIST = [f"runtime/grid/{name}.cpp" for name in ("basis_tables", "placement", "plan", "survey", "variables")]
MODEL = [f"runtime/diffraction/{name}.cpp" for name in ("conversion", "validate")]
CASE = [f"runtime/io/cases/{name}.cpp" for name in ("case_file", "side_files")]
TOML = ["runtime/io/text/toml_table.cpp", "runtime/io/cases/experiment_file.cpp"]
TUNE = ["drivers/tune/analysis.cpp", "runtime/io/runs/*.cpp"]

# Each target's file in tests/fuzz, and the sources that get the sanitizers. The rest comes from the ordinary build.
TARGETS = {
    "table": ("text", TEXT),
    "compressed": ("text", ["runtime/io/compressed_file.cpp"]),
    "space_group": ("text", ["runtime/model/symmetry.cpp"]),
    "expt": ("text", EXPT),
    "geom": ("text", ["runtime/io/crystfel/geom_*.cpp"]),
    "atoms": ("text", ["runtime/io/atoms/model_file.cpp", "runtime/io/atoms/*_model.cpp"]),
    "settings": ("text", ["runtime/io/runs/settings_file.cpp"]),
    "stored_models": ("text", ["runtime/engine/placement/stored_models.cpp"]),
    "case_file": ("simulate", [*CASE, *TOML, *TEXT, *MODEL]),
    "structure_factors": ("simulate", ["runtime/io/reflections/structure_factor_file.cpp"]),
    "pixels": ("frame", PIXELS),
    "chunks": ("frame", ["runtime/io/images/nxmx/lz4_filters.cpp", "runtime/io/hdf5_chunks.cpp"]),
    "cbf": ("frame", ["runtime/io/images/cbf/cbf*.cpp", *IMAGE, *PIXELS]),
    "smv": ("frame", ["runtime/io/images/smv.cpp", *IMAGE, *PIXELS]),
    "img_cif": ("frame", ["runtime/io/images/cbf/img_cif.cpp"]),
    "nxmx": ("frame", ["runtime/io/images/nxmx/nxmx*.cpp", "runtime/model/detector.cpp", *HDF5]),
    "stream_message": ("stream", ["runtime/io/stream/cbor_items.cpp", "runtime/io/stream/messages.cpp"]),
    "observation_csv": ("observation", ["runtime/io/reflections/[co]*_input.cpp", *TEXT]),
    "observation_file": ("observation", ["runtime/io/reflections/observation_file.cpp", *HDF5]),
    "refl": ("observation", ["runtime/io/dials/refl_input.cpp"]),
    "grid_task": ("grid", ["runtime/io/grid/task_file.cpp", *LIST]),
    "grid_input": ("grid", ["runtime/io/grid/input.cpp", *LIST, *HDF5]),
    "grid_dump": ("grid", ["runtime/io/grid/dump.cpp", "runtime/io/grid/output.cpp"]),
    "journal": ("run", ["runtime/io/journal/journal.cpp", "runtime/io/journal/frame_record.cpp"]),
    "file_kind": ("run", ["runtime/io/file_kind.cpp"]),
    "checkpoint": ("run", ["runtime/io/refine/checkpoint_file.cpp", "runtime/refine/shot_fit.cpp"]),
    "tune_files": ("run", TUNE),
}


def sources_of(target: str) -> list[Path]:
    group, patterns = TARGETS[target]
    own = [ROOT / "tests" / "fuzz" / name for name in ("harness.cpp", "hdf5_script.cpp", f"{group}_targets.cpp")]
    return own + [path for pattern in patterns for path in sorted(ROOT.glob(pattern)) or [ROOT / pattern]]


def object_of(source: Path) -> Path:
    return WORK / "objects" / source.relative_to(ROOT).with_suffix(".o")


def compile_source(source: Path, ordinary: str) -> None:
    kept = re.findall(r"""(?<= )(?:"?-[DI]|-isystem )(?:\\.|[^ "]|"[^"]*")*"?""", ordinary)
    # Only the parsers steer the search, and undefined behaviour within other people's headers is theirs.
    steering = [] if source.is_relative_to(ROOT / "tests") else ["-fsanitize=fuzzer-no-link"]
    flags = ["-std=c++20", "-O1", "-gline-tables-only", "-fPIC", "-w", "-D_GLIBCXX_ASSERTIONS", *steering]
    flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-fsanitize-ignorelist={WORK}/ignored"]
    if "<gemmi/cif.hpp>" in source.read_text():
        flags += ["-include", f"{ROOT}/scripts/lib/lazy_vector.hpp"]
    object_of(source).parent.mkdir(parents=True, exist_ok=True)
    cache = ["ccache"] if shutil.which("ccache") else []
    command = [*cache, COMPILER, *shlex.split(" ".join(kept)), *flags, "-c", str(source), "-o", str(object_of(source))]
    subprocess.run(command, check=True)


def build(targets: list[str], jobs: int) -> None:
    WORK.mkdir(exist_ok=True)
    (WORK / "ignored").write_text("[undefined]\nsrc:/usr/include/gemmi/*\nsrc:/usr/include/msgpack/*\n")
    commands = {Path(e["file"]): e["command"] for e in json.loads((BUILD / "compile_commands.json").read_text())}
    sources = sorted({source for target in targets for source in sources_of(target)})
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda source: compile_source(source, commands[source]), sources))
    steps = subprocess.check_output(["ninja", "-t", "commands", "-s", "bin/test-fuzz"], cwd=BUILD, text=True)
    libraries = shlex.split(steps.split(" -o bin/test-fuzz ")[1].split("&&")[0])
    libraries = [word for word in libraries if not re.search("gtest|gmock|test_support", word)]
    for target in targets:
        objects = [str(object_of(source)) for source in sources_of(target)]
        flags = ["-fsanitize=fuzzer,address,undefined", "-Wl,--as-needed", "-o", str(WORK / target)]
        subprocess.run([COMPILER, *objects, *flags, *libraries], cwd=BUILD, check=True)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def stop_after(pid: int, seconds: int) -> None:
    """libFuzzer's own limit is on the clock, which says little on a busy machine."""
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if cpu_seconds(pid) >= seconds:
            os.kill(pid, signal.SIGUSR1)
            return
        time.sleep(1)


def fuzz(target: str, seconds: int) -> bool:
    corpus, log = WORK / "corpus" / target, WORK / f"{target}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    options = ["-max_len=8192", "-timeout=300", "-malloc_limit_mb=1024"]
    options += ["-print_final_stats=1", f"-artifact_prefix={WORK}/{target}-"]
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with log.open("w") as output, tempfile.TemporaryDirectory(dir=memory) as scratch:
        environment = {"ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=32", "UBSAN_OPTIONS": "print_stacktrace=1"}
        environment |= {**os.environ, "EWALD_FUZZ_TARGET": target, "TMPDIR": scratch}
        command = [WORK / target, *options, corpus, ROOT / "tests" / "fuzz" / "inputs" / target]
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=environment)
        stop_after(process.pid, seconds)
        _, status, usage = os.wait4(process.pid, 0)
    runs = re.findall(r"number_of_executed_units: (\d+)", log.read_text(errors="replace")) or ["?"]
    verdict = "nothing found" if status == 0 else f"FOUND something: see {log}"
    print(f"{target:18} {runs[-1]:>9} executions {usage.ru_utime + usage.ru_stime:7.0f} s of CPU  {verdict}")
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser("scripts/fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="of CPU for each target (default: %(default)s)")
    parser.add_argument("--at-once", type=int, help="targets that run side by side (default: one for each core)")
    arguments = parser.parse_args()
    targets = arguments.targets or list(TARGETS)
    if unknown := set(targets) - set(TARGETS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")
    jobs = int(os.environ["EWALD_JOBS"])
    build(targets, jobs)
    with ThreadPoolExecutor(arguments.at_once or jobs) as pool:
        return 0 if all(list(pool.map(lambda target: fuzz(target, arguments.seconds), targets))) else 1


if __name__ == "__main__":
    sys.exit(main())
