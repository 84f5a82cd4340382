"""Timing, memory and table helpers that the benchmarks share."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding


def measure_best_time(function: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """Return the minimum wall-clock seconds of `repeats` calls, and the last call's value."""
    seconds = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        value = function()
        seconds.append(time.perf_counter() - start_time)
    return min(seconds), value


def get_processor_name() -> str:
    """Return LLVM's name of the processor that kernels are compiled for, such as ``znver3``."""
    return os.environ.get("NUMBA_CPU_NAME") or llvmlite.binding.get_host_cpu_name()


def read_memory_bytes(field: str = "VmHWM") -> int:
    """This process's peak (VmHWM) or present (VmRSS) resident memory. Linux only."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def reset_peak_memory() -> None:
    """Start VmHWM again from the present resident size."""
    Path("/proc/self/clear_refs").write_text("5")


def print_header(*columns: str) -> None:
    """Open a Markdown table."""
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Sequence[Any]) -> None:
    """Print one row of a Markdown table, with floats to three figures."""
    print("| " + " | ".join(_format_cell(cell) for cell in cells) + " |", flush=True)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
