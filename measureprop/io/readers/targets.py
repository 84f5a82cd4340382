"""Read real-valued targets from seed files, with an id and a number per row."""

import warnings
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import InputError
from measureprop.io.options import SeedOptions
from measureprop.io.readers.seeds import read_seeds


def read_targets(
    paths: str | list[str], options: SeedOptions, lookup: Callable[[pa.Array], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each target's row (from `lookup`) and value. Empty, NA and NaN values are skipped."""
    table = read_seeds(paths, options, lambda ids: lookup(ids) >= 0, numeric=True)
    rows = lookup(table.ids)
    absent = table.ids.filter(from_numpy(rows < 0))
    examples = ", ".join(map(repr, absent[:5].to_pylist()))
    if len(absent) == len(rows):
        raise InputError(
            f"{table.report['name']}: No id matches a vector (examples: {examples}). "
            "List ids of the vectors, each with a numeric value."
        )
    if len(absent):
        warnings.warn(
            f"{len(absent):,} of the seeds are not among the vectors, such as {examples}.", stacklevel=2
        )
    return rows[rows >= 0], table.classes[table.label[rows >= 0]]
