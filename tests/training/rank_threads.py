"""Run by torchrun: the command, with counts of the threads of the groups that carry tensors."""

import atexit
import json
import os
import sys
import threading
import time
from pathlib import Path

from torch import distributed

from unetkit.cli import main

report, counts = Path(sys.argv.pop(1)) / f"{os.environ['RANK']}.json", {}
new_group, threads_of_groups = distributed.new_group, set()


def native_threads():
    running = {int(each.name) for each in Path("/proc/self/task").iterdir()}
    return running - {each.native_id for each in threading.enumerate()}


def watched_new_group(*arguments, **options):
    before = native_threads()
    group = new_group(*arguments, **options)
    threads_of_groups.update(native_threads() - before)
    return group


def count(moment):
    time.sleep(0.2)  # /proc lists a thread for a moment after it was joined
    counts[moment] = len(threads_of_groups & native_threads())
    report.write_text(json.dumps(counts))


distributed.new_group = watched_new_group
atexit.register(count, "at exit")  # the first to be registered runs last
try:
    main()
finally:
    count("after the command")
