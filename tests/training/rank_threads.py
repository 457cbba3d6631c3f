"""Run by torchrun: the command, with counts of gloo's workers."""

import atexit
import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from unetkit.cli import main

report, counts = Path(sys.argv.pop(1)) / f"{os.environ['RANK']}.json", {}


def count(moment):
    counts[moment] = 0
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # the thread has just ended
            counts[moment] += name.read_text().strip() == "pt_gloo_runloop"
    report.write_text(json.dumps(counts))


atexit.register(count, "at exit")  # the first to be registered runs last
try:
    main()
finally:
    count("after the command")
