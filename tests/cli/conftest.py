import sys

import pytest

from unetkit.cli import app


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["unetkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            app.run()
        return stop.value.code, *capsys.readouterr()

    return run
