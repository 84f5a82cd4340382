"""Small JSON files that a process rewrites periodically, to show that it is alive."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from measureprop.io.storage import files

HEARTBEAT_SECONDS = 1.0


def encode_heartbeat(values: Mapping[str, Any]) -> bytes:
    """Return `values` as JSON, with the current time under ``updated``."""
    return json.dumps({**values, "updated": time.time()}).encode()


def read_heartbeat(path: str) -> dict[str, Any]:
    """Read a JSON object. Return an empty one if the file is missing, or truncated by a power failure."""
    try:
        return json.loads(bytes(files.read_file(path)))
    except (FileNotFoundError, ValueError):
        return {}


@contextlib.contextmanager
def run_heartbeat(write_heartbeat: Callable[[], Any]) -> Iterator[None]:
    """Call `write_heartbeat` on a thread every `HEARTBEAT_SECONDS` during the block, ignoring I/O errors."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(*files.STORAGE_ERRORS):
                write_heartbeat()

    thread = threading.Thread(target=run_loop, name="measureprop-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
