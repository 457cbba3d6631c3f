"""When the command started. A time budget includes the imports."""

import time

STARTED = time.monotonic()
