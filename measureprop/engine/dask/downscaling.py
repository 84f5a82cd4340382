"""Keeping an adaptive cluster from closing the workers that hold shards."""

from typing import Any

from distributed import SchedulerPlugin


class ShardHolderGuard(SchedulerPlugin):
    """Excludes workers with actors from those that the scheduler proposes to close.

    They run no task, so they look idle. The scheduler refuses to retire them, but an adaptive cluster
    closes them regardless.
    """

    name = "measureprop-shard-holder-guard"
    idempotent = True

    def valid_workers_downscaling(self, scheduler: Any, workers: list[Any]) -> list[Any]:
        return [worker for worker in workers if not worker.actors]
