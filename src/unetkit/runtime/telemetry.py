"""OpenVINO reports each import to its makers unless told otherwise, so it is imported only through here."""

import sys
import threading
from types import ModuleType

_REPORTER = "openvino_telemetry"
_importing = threading.Lock()


def import_openvino() -> ModuleType:
    """Import OpenVINO while its telemetry package is hidden. It then uses a stub that sends nothing."""
    with _importing:
        modules: dict[str, ModuleType | None] = sys.modules  # type: ignore[assignment]
        before = {_REPORTER: modules[_REPORTER]} if _REPORTER in modules else {}
        modules[_REPORTER] = None
        try:
            import openvino
        finally:
            del modules[_REPORTER]
            modules.update(before)
    return openvino
