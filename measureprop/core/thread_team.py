"""Threads that run a compiled callback without ever taking the GIL.

Handing a Python function to a thread costs tens of microseconds under the GIL, serially for all threads.
A team's members instead wait inside a kernel, on locks of CPython's stable C API, which need no GIL.
"""

import collections
import os
import threading

import numpy as np
from numba import types

from measureprop.core.threads import MAX_THREADS
from measureprop.jit.decorators import kernel
from measureprop.jit.native import call_address, define_record, exchange_atomically, get_address, get_record

# A member's state. If it is not IDLE, its `start_lock` has been released and the member has yet to notice.
_IDLE, _POSTED, _CANCELLED = range(3)
_MEMBER = define_record("state", "start_lock", "done_lock", "function", "argument")

_allocate_lock = types.ExternalFunction("PyThread_allocate_lock", types.intp())
_acquire_lock = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release_lock = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))


@kernel
def _serve_calls(members: np.ndarray, index: int, serves: bool) -> None:
    """Run the calls that are posted to ``members[index]``, forever. Without `serves`, create its locks."""
    member = members[index]
    if not serves:
        member.start_lock, member.done_lock = _allocate_lock(), _allocate_lock()
        _acquire_lock(member.start_lock, 1)
        _acquire_lock(member.done_lock, 1)
    while serves:
        _acquire_lock(member.start_lock, 1)
        if exchange_atomically(member, _IDLE) == _POSTED:
            call_address(member.function, (member.argument, index))
            _release_lock(member.done_lock)


@kernel
def _run_calls(members_address: int, threads: int, function: int, argument: int) -> None:
    for index in range(1, threads):
        member = get_record(_MEMBER, members_address, index)
        member.function, member.argument = function, argument
        if exchange_atomically(member, _POSTED) == _IDLE:
            _release_lock(member.start_lock)
    call_address(function, (argument, np.int64(0)))
    for index in range(1, threads):
        member = get_record(_MEMBER, members_address, index)
        if exchange_atomically(member, _CANCELLED) == _IDLE:  # It has started.
            member.state = _IDLE
            _acquire_lock(member.done_lock, 1)


class _Team:
    """Member 0 is the calling thread, and the others start on demand."""

    def __init__(self) -> None:
        self._members, self._size = np.zeros(MAX_THREADS, _MEMBER), 1
        self._address = get_address(self._members)  # Quicker to pass than a structured array.

    def run_calls(self, function: int, argument: int, threads: int) -> None:
        while self._size < threads:
            _serve_calls(self._members, self._size, False)
            arguments = self._members, self._size, True
            threading.Thread(
                target=_serve_calls, args=arguments, name="measureprop-team", daemon=True
            ).start()
            self._size += 1
        _run_calls(self._address, threads, function, argument)


# By pid, because threads do not survive a fork. Concurrent callers get separate teams.
_idle_teams: dict[int, list[_Team]] = collections.defaultdict(list)


def run_on_team(function: int, argument: int, threads: int) -> None:
    """Call the callback at the address `function` with ``(argument, thread_index)``, on up to `threads`.

    A call that has not started when call 0 returns is cancelled, so the calls must share one work queue.
    """
    teams = _idle_teams[os.getpid()]
    try:
        team = teams.pop()
    except IndexError:
        team = _Team()
    team.run_calls(function, argument, threads)
    teams.append(team)
