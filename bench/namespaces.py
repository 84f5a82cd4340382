"""Run a scheduler and three workers as separate hosts, and cut one off in the middle of a run.

    sudo python -m bench.namespaces [--nodes 2e6] [--max-iter 20]

The hosts are network namespaces on a bridge, which is itself in a new namespace, so the machine's
own network is not touched. Linux only. The cut drops packets silently, as a failed switch would.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings

import numpy as np
from distributed import Client

import measureprop as mp
from bench.streaming import build_stored_job, make_job_parser

SUBNET = "10.77.0"


def run_ip(command, host=None):
    enter = [] if host is None else ["nsenter", "--net", "--target", str(host.pid)]
    subprocess.run([*enter, "ip", *command.split()], check=True)


def start_host(stack, number, *arguments):
    """Run ``dask ARGUMENTS`` in a namespace with the address ``SUBNET.number``."""
    dask = [sys.executable, "-m", "dask", *arguments, "--host", f"{SUBNET}.{number}", "--no-dashboard"]
    wait_for_network = ["sh", "-c", 'echo; read ready; exec "$@"', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    host = stack.enter_context(subprocess.Popen(["unshare", "--net", *wait_for_network, *dask], **pipes))
    stack.callback(host.kill)
    host.stdout.readline()
    run_ip(f"link add port{number} type veth peer name eth0 netns {host.pid}")
    run_ip(f"link set port{number} master switch up")
    for command in (f"address add {SUBNET}.{number}/24 dev eth0", "link set eth0 up", "link set lo up"):
        run_ip(command, host)
    host.stdin.close()


def disconnect_worker(run_dir, iteration, times):
    while True:
        with contextlib.suppress(mp.StoreError):
            if mp.Job(run_dir).status().get("iteration", 0) >= iteration:
                break
        time.sleep(0.05)
    run_ip("link set port4 nomaster")
    times.append(time.perf_counter())


def main():
    parser = make_job_parser(__doc__, 2 * 10**6)
    parser.add_argument("--inside", action="store_true", help="this is the new namespace already")
    args = parser.parse_args()
    if not args.inside:
        os.execvp(
            "unshare", ["unshare", "--net", sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside"]
        )
    warnings.simplefilter("ignore", mp.ConvergenceWarning)
    graph, seeds = build_stored_job(args.nodes, args.scratch)
    for command in (
        "link set lo up",
        "link add switch up type bridge",
        f"address add {SUBNET}.100/24 dev switch",
    ):
        run_ip(command)
    with contextlib.ExitStack() as stack:
        run_dir, scheduler = stack.enter_context(tempfile.TemporaryDirectory()), f"tcp://{SUBNET}.1:8786"
        start_host(stack, 1, "scheduler")
        for number in (2, 3, 4):
            start_host(stack, number, "worker", scheduler, "--nthreads", "1", "--no-nanny")
        client = stack.enter_context(Client(scheduler, timeout=60))
        client.wait_for_workers(3, timeout=60)
        expected, times = mp.propagate(graph, seeds, max_iter=args.max_iter), []
        threading.Thread(
            target=disconnect_worker, args=(run_dir, expected.n_iter // 3, times), daemon=True
        ).start()
        result = mp.propagate(graph, seeds, max_iter=args.max_iter, client=client, run_dir=run_dir)
        end_time = time.perf_counter()
        assert result.n_iter == expected.n_iter and np.array_equal(
            result.distributions, expected.distributions
        )
        remaining_workers = ", ".join(worker["address"] for worker in result.summary["workers"])
        print(
            f"The same bits after {result.n_iter} iterations and {result.summary['recoveries']} recoveries,"
        )
        if times:
            print(f"{end_time - times[0]:.1f} s after the cut, on {remaining_workers}.")
        else:
            print("The run ended before the cut. Raise --nodes or --max-iter.")
        print("From a checkpoint:", "restore" in result.summary["seconds"])


if __name__ == "__main__":
    main()
