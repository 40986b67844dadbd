"""The entry point of every program that pip installs. They lie in the package, beside their libraries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("bin") / Path(sys.argv[0]).name
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a program would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])
