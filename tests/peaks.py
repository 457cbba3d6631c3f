"""The peak memory of a whole command, on Linux."""

import subprocess
import sys
import time
from typing import NamedTuple

# A child's `ru_maxrss` starts from its parent's, so the process is asked for its own mark.
_MEASURED = """
import atexit, pathlib, re
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
"""
COMMAND = "from unetkit.cli import main; main()"


class Run(NamedTuple):
    status: int
    errors: str
    peak_mib: float
    seconds: float


def measured(*words, code=COMMAND):
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _MEASURED + code, *map(str, words)], capture_output=True, text=True
    )
    return Run(done.returncode, done.stderr, int(done.stdout.split()[-1]) / 1024, time.perf_counter() - began)
