"""The command: parse, call, show."""

import gc

from unetkit.cli import start  # noqa: F401  # the clock starts before the slow imports


def main() -> None:
    # Imports make many objects and no garbage, so looking for it as often as usual only slows the start.
    gc.set_threshold(10_000)
    from unetkit.cli.app import run

    run()
