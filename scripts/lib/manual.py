"""Runs the commands of the manual, which are its indented lines, in the current folder, and checks its links."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CI = (ROOT / ".ci/run").read_text().splitlines()
HOME = Path("home").resolve()


def prose_of(page: Path) -> str:
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def commands_of(page: Path) -> list[str]:
    blocks = re.findall(r"(?m)(?<=\n\n)(?: {4,}\S.*\n)+", prose_of(page))
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [" ".join(line.split("  # ")[0].split()) for line in lines]


def reason_to_skip(command: str) -> str | None:
    if command in CI:
        return "CI runs it by itself"
    if re.search("--run-on|--cpus 0", command):
        return "it needs a GPU"
    if "--stream " in command and "--send " not in command:
        return "it needs a detector"
    if "cp2k" in command or "calls/" in command or "call.h5" in command:
        return None if shutil.which("micromamba") else "CP2K needs micromamba"
    if command.startswith("scripts/bench") and not Path(os.getenv("EWALD_SHARED", ROOT.parent / "shared")).exists():
        return "no reference data"
    return None


def failed_commands(page: Path) -> Iterator[str]:
    exports = ""
    for command in commands_of(page):
        if reason := reason_to_skip(command):
            print(f"skipped  {command}: {reason}")
            continue
        if command.startswith("export "):
            exports += command + "\n"
        start = time.perf_counter()
        # Installing and calibrating go to a home of their own, and building belongs in the checkout.
        result = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", exports + command.replace("$HOME", str(HOME))],
            cwd=ROOT if page.name == "building.md" else None,
            env={**os.environ, "EWALD_CACHE": str(HOME)} if "calibrate" in command else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"{time.perf_counter() - start:5.1f} s  {command}")
        if result.returncode != 0:
            yield f"`{command}` ends with status {result.returncode}:\n{result.stdout[-2000:]}"


def broken_links(page: Path) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = re.findall(r"(?m)^#+ (.*)", prose_of(target)) if anchor and target.exists() else []
        anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            yield f"the link to {link} leads nowhere"


def main(names: list[str]) -> int:
    pages = [ROOT / name for name in names] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    faults = [f"{page.name}: {fault}" for page in pages for fault in (*broken_links(page), *failed_commands(page))]
    print("\n".join(faults) or f"The commands and links of {len(pages)} pages work")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
