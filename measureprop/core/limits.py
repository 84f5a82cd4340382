"""Documented size limits, and parsing and formatting of byte counts."""

import re

from measureprop.core.errors import InputError

MAX_NODES = 2**31 - 1
MAX_CLASSES = 100_000
MAX_SHARDS = 65_536
MAX_LINE_BYTES = 2**20


_SIZE_PATTERN = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_bytes(size: int | float | str) -> int:
    """Convert ``"8GB"``, ``"512MiB"`` or a number to bytes."""
    match = _SIZE_PATTERN.fullmatch(str(size))
    if match is None or float(match[1]) == 0:
        raise InputError(f"{size!r} is not a memory size. Write it like 8GB or 512MiB.")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def format_bytes(size_bytes: float) -> str:
    """Format `size_bytes` in a form that `parse_bytes` accepts."""
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:,.1f} TB"
