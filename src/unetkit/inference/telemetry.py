"""OpenVINO reports each import to its makers unless told otherwise, so it is imported only through here."""

import sys
import threading
from types import ModuleType

_REPORTER = "openvino_telemetry"
_importing = threading.Lock()


def import_openvino() -> ModuleType:
    """With its reporter out of reach, OpenVINO binds a stub of its own, and otherwise works as ever."""
    with _importing:
        modules: dict[str, ModuleType | None] = sys.modules  # type: ignore[assignment]
        reporter = modules.get(_REPORTER)
        modules[_REPORTER] = None
        try:
            import openvino
        finally:
            del modules[_REPORTER]
            if reporter:
                modules[_REPORTER] = reporter
    return openvino
