"""Totals GoogleTest's JSON reports, and lists what was skipped, which ctest would hide."""

import json
import sys
from collections import Counter
from pathlib import Path


def main(folder: Path) -> None:
    totals: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    for report in sorted(folder.glob("*.json")):
        for suite in json.loads(report.read_text(errors="replace"))["testsuites"]:
            for test in suite["testsuite"]:
                if test.get("failures"):
                    totals["failed"] += 1
                elif test.get("result") == "COMPLETED":
                    totals["passed"] += 1
                else:
                    backend = test.get("value_param", "")
                    is_backend = backend.isalnum() and backend.isupper()
                    skipped[f"on {backend}" if is_backend else f"of {suite['name']}"] += 1
    for which, count in sorted(skipped.items()):
        print(f"skipped: {count} {which}")
    print(f"{totals['passed']} passed, {totals['failed']} failed, {skipped.total()} skipped")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
