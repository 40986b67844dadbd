"""Runs clang-tidy from the checkout's root, except on files that passed with the same headers, flags and checks.

usage: tidy.py BUILD_FOLDER CACHE_FOLDER JOBS FILE...
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path.cwd()


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def own_headers(build: Path) -> dict[Path, list[Path]]:
    """The checkout's files that each source includes, as the last build recorded them."""
    headers = {}
    for record in output_of("ninja", "-C", str(build), "-t", "deps").strip().split("\n\n"):
        files = [(build / line.strip()).resolve() for line in record.splitlines()[1:] if "/usr/" not in line]
        if files:
            headers[files[0]] = sorted(file for file in files if file.is_relative_to(ROOT) and file.exists())
    return headers


def scope_options(cache_folder: Path, setting: str) -> list[str]:
    """Loads tidy_scope.cpp, which saves three quarters of the time. It is optional, and needs the headers of LLVM."""
    source = Path(__file__).with_name("tidy_scope.cpp")
    plugin = cache_folder / f"scope-{hashlib.sha256((setting + digest(source)).encode()).hexdigest()[:16]}.so"
    config = Path(shutil.which("clang-tidy") or "").resolve().with_name("llvm-config")
    if not plugin.exists() and config.exists():
        draft = plugin.with_suffix(f".{os.getpid()}")
        command = ["c++", "-shared", "-fPIC", "-w", *output_of(str(config), "--cxxflags").split(), str(source)]
        if subprocess.run([*command, "-o", str(draft)], check=False, capture_output=True).returncode == 0:
            draft.rename(plugin)
    # What only a skipped body uses would seem unused. The compiler itself still reports those.
    return [f"--load={plugin}", "--extra-arg=-Wno-unused"] if plugin.exists() else []


def main(build: Path, passed: Path, jobs: int, names: list[str]) -> int:
    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    if not any(source.is_relative_to(ROOT) for source in commands):
        sys.exit(f"{build} is not a build of this checkout")
    headers = own_headers(build)
    setting = output_of("clang-tidy", "--version").splitlines()[0] + digest(ROOT / ".clang-tidy")
    passed.mkdir(parents=True, exist_ok=True)
    options = ["--quiet", "--extra-arg=-Wno-unknown-warning-option", *scope_options(passed, setting)]

    def check(source: Path) -> bool:
        if source not in commands:
            print(f"{source}: not part of this build, so not checked")
            return True
        inputs = [setting, commands[source].replace(str(ROOT), ""), *map(digest, headers.get(source, []))]
        stamp = passed / hashlib.sha256("\n".join(inputs).encode()).hexdigest()
        if source in headers and stamp.exists():
            return True
        command = ["clang-tidy", "-p", str(build), *options, str(source)]
        if "<gemmi/cif.hpp>" in source.read_text():
            command.append(f"--extra-arg=-include{ROOT}/scripts/lib/lazy_vector.hpp")
        result = subprocess.run(command, check=False, capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        failures = list(pool.map(check, [ROOT / name for name in names])).count(False)
    print(f"clang-tidy: {len(names)} files, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]))
