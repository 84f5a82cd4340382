"""Label a stored graph on a SLURM cluster, through dask-jobqueue.

    python deploy/slurm.py graph.zarr seeds.csv labels.parquet --run-dir run --nodes 8

All paths must be on a file system that the nodes share. If the allocation runs out, the same
command restores the last checkpoint.
"""

import argparse
import os

from dask_jobqueue import SLURMCluster
from distributed import Client

import measureprop as mp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("graph", "seeds", "output"):
        parser.add_argument(name)
    parser.add_argument("--run-dir", required=True)
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--cores", type=int, default=32)
    parser.add_argument("--memory", default="128GB", help="of each node")
    parser.add_argument("--walltime", default="02:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--interface", help="the fast network, such as ib0")
    args = parser.parse_args()

    os.environ.setdefault("MEASUREPROP_PATIENCE_SECONDS", "120")
    cluster = SLURMCluster(
        cores=args.cores,
        processes=1,  # Threads of one worker share its rows, so they exchange nothing.
        memory=args.memory,
        walltime=args.walltime,
        queue=args.queue,
        interface=args.interface,
        security=True,  # Throw-away TLS certificates, since other users share the network.
        shared_temp_directory=os.path.dirname(os.path.abspath(args.run_dir)),
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client, mp.show_progress():
        cluster.scale(jobs=args.nodes)
        client.wait_for_workers(1)  # The others are used from the first checkpoint after they start.
        mp.propagate(args.graph, args.seeds, client=client, run_dir=args.run_dir).write(args.output)


if __name__ == "__main__":
    main()
