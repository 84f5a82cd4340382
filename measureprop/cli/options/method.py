"""The flags that choose a method and its parameters."""

from click import Choice, Option

from measureprop.cli.options.groups import create_option_group
from measureprop.methods.registry import METHODS

add_method_options = create_option_group(
    "method_options",
    Option(["--method"], type=Choice([*METHODS, "auto"]), help="auto tunes first. [default: measure]"),
    Option(["--params"], metavar="FILE", help="The method and parameters that `tune` wrote."),
    Option(["--mu"], type=float, help="Weight of the edges against the seeds. [default: by mean degree]"),
    Option(["--nu"], type=float, help="Weight of the regularization towards the prior."),
    Option(["--alpha"], type=float, help="Self-loop weight; for spreading, the neighbors' weight."),
    Option(["--tol"], type=float, help="Stop within this fraction of the optimum. [default: by method]"),
    Option(["--max-iter"], type=int, help="Iteration limit; exits with code 3 if hit. [default: 5000]"),
    Option(["--accelerate/--no-accelerate"], default=None, help="Use momentum. [default: yes]"),
    Option(["--degree-power"], type=float, help="Divide weights by their endpoints' degrees to this power."),
    Option(["--p0"], metavar="PRIOR|FILE", help="The prior: cat=0.8,dog=0.2, or a file with one per node."),
    Option(["--kappa"], type=float, help="Weight of the class-balance term."),
    Option(["--balance-mean"], type=Choice(["arithmetic", "geometric"]), help="The mean for --kappa."),
    Option(
        ["--direction"],
        type=Choice(["D1", "D2"], case_sensitive=False),
        help="Directed graphs: couple p to the q of in-neighbors (D1) or out-neighbors. [default: D2]",
    ),
    Option(["--keep"], type=int, metavar="K", help="Keep only each node's top K classes; approximate."),
    Option(["--start-from"], metavar="RUN", help="Warm-start from the result in this run directory."),
    Option(["--real-valued"], is_flag=True, default=None, help="harmonic: the seeds' labels are numbers."),
    Option(["--mu1"], type=float, help="adsorption: weight of the seeds. [default: 1]"),
    Option(["--mu2"], type=float, help="adsorption: weight of the edges. [default: 0.01]"),
    Option(["--mu3"], type=float, help="adsorption: weight of abandoning the walk. [default: 0.01]"),
    Option(["--beta"], type=float, help="adsorption: a larger value damps hubs less. [default: 2]"),
    Option(["--n-cuts"], type=int, help="mincut: the cuts for each class. [default: 100]"),
    Option(["--noise"], type=float, help="mincut: the jitter of the log weights. [default: by the graph]"),
    title="The method",
)
