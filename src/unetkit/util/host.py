"""The memory that this machine offers, asked without importing torch."""

from pathlib import Path

import psutil


def host_memory_bytes() -> int:
    """The machine's memory, or a container's limit if that is lower."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    total = psutil.virtual_memory().total
    return min(total, int(text)) if text.isdigit() else total
