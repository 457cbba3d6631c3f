"""The command: parse, call, show."""

import time

STARTED = time.monotonic()
"""A time budget is that of the whole command, imports included."""


def main() -> None:
    from unetkit.cli.app import run

    run()
