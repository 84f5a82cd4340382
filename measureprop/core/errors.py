"""User-facing errors. Each message states the problem, its location and the fix."""

from measureprop.core.messages import resolve_template


class MeasurepropError(Exception):
    """Base of every error that the command line prints without a traceback."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(resolve_template(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(MeasurepropError, ValueError):
    """An invalid file, table, matrix or option. The command line exits with code 2."""


class AmbiguousIdError(InputError):
    """An id without a node type exists in several types. The arguments are the id and those types."""

    def __str__(self) -> str:
        node_id, node_types = self.args
        return f"The id {node_id!r} exists in several node types: {', '.join(node_types)}. Specify its type."


class StoreError(InputError):
    """A stored graph, checkpoint or result is missing, corrupt or of an unknown version."""


class RunError(MeasurepropError, RuntimeError):
    """A run with valid input failed, for example on a lost cluster or a full disk. Exit code 1."""


class ConvergenceWarning(UserWarning):
    """The solver stopped before its convergence criterion was met."""
