"""The command: parse, call, show."""

from unetkit.cli import start  # noqa: F401  # the clock starts before the slow imports


def main() -> None:
    from unetkit.cli.app import run

    run()
