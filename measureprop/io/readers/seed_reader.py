"""The base class of seed readers, and the batch type that they yield."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_CLASSES
from measureprop.core.messages import name_option
from measureprop.io.options import SeedOptions
from measureprop.io.readers.node_types import UNSPECIFIED_TYPE, parse_type_name
from measureprop.io.readers.normalization import NodePredicate


class SeedBatch(NamedTuple):
    """Entries as in `SeedTable`, but with possible duplicates. `codes` index the reader's `labels`."""

    ids: pa.Array
    codes: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray | None
    type_codes: np.ndarray | None = None


@dataclass(frozen=True)
class SeedContext:
    """What a seed reader needs besides its source. The fields are the parameters of `read_seeds`."""

    options: SeedOptions = field(default_factory=SeedOptions)
    is_node: NodePredicate | None = None
    numeric: bool = False
    node_types: Sequence[str] = ()
    default_label: str | None = None

    def get_default_type_code(self) -> int:
        """Return the index of ``options.node_type`` in `node_types`, or `UNSPECIFIED_TYPE`."""
        if self.options.node_type is None:
            return UNSPECIFIED_TYPE
        return parse_type_name(self.options.node_type, self.node_types, name_option("SeedOptions.node_type"))


class SeedReader(ABC):
    """A single-pass seed reader. Its attributes are complete once `iter_batches` is exhausted.

    Attributes
    ----------
    labels : list
        The distinct labels, in order of appearance. There is at least one.
    report : dict
        As in a `SeedTable`.
    has_unique_ids : bool
        Whether each id is known to have a single entry.
    needs_id_normalization : bool
        Whether the ids come from a file that may have been edited, and so need `normalize_ids`.
    first_prediction : str or None
        The location of the first row whose label was predicted, unless the options select rows by status.
    """

    labels: list[Any]
    report: dict[str, Any]
    has_unique_ids = False
    needs_id_normalization = False
    first_prediction: str | None = None

    def __init__(self, context: SeedContext) -> None:
        self._context = context
        self._default_type_code = context.get_default_type_code()

    @abstractmethod
    def iter_batches(self) -> Iterator[SeedBatch]:
        """Yield the entries that have a label."""

    def _repeat_type_code(self, type_code: int, entry_count: int) -> np.ndarray | None:
        """Return the `type_codes` of a batch whose entries have one type."""
        return np.full(entry_count, type_code, np.int32) if self._context.node_types else None

    def _check_class_count(self, n_classes: int) -> None:
        if n_classes > MAX_CLASSES and not self._context.numeric:
            raise InputError(
                f"There are more than the limit of {MAX_CLASSES:,} classes in {self.report['name']}. "
                "Check that the labels are not ids or measurements."
            )

    def _make_no_seeds_error(self) -> InputError:
        if self._context.numeric:
            return InputError(
                f"{self.report['name']}: No row has a value. Provide a numeric value for at least one id."
            )
        return InputError(
            f"There are no seeds: no id has a label in {self.report['name']}. Label at least one node."
        )
