"""The options that select the rows and columns of the output table."""

from dataclasses import dataclass
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.validation import check_count, check_number

MAX_LABELS = 256  # Per node.

# The options that affect no label or score, so that a finished result can override them.
TABLE_OPTIONS = ("top", "top_class", "class_scores", "carry", "carry_from", "carry_id_column")


@dataclass(frozen=True)
class OutputOptions:
    """The rows and columns of the output table.

    Attributes
    ----------
    top_k : int or None
        Add the columns ``label_2, score_2, ...`` up to this rank.
    multi_label : bool
        Output a row for each label whose score is at least `label_threshold` times the node's best.
        A seed has its given labels. `top_k` limits the rows per node.
    label_threshold : float or None
        None selects the threshold at which inferred nodes and seeds have the same mean label count.
    output_node_type : str or None
        Output only the nodes of this type, and measure class fractions over them.
    top, top_class, class_scores, carry, carry_from, carry_id_column
        See `TabularOutput`.
    """

    top_k: int | None = None
    multi_label: bool = False
    label_threshold: float | None = None
    output_node_type: str | None = None
    top: int | None = None
    top_class: Any = None
    class_scores: bool = False
    carry: tuple[str | int, ...] = ()
    carry_from: Any = None
    carry_id_column: str | int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "carry", (self.carry,) if isinstance(self.carry, str | int) else tuple(self.carry or ())
        )
        if self.top is not None:
            check_count("top", self.top)
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1, MAX_LABELS)
        if self.label_threshold is not None:
            check_number("label_threshold", self.label_threshold, maximum=1, exclude_minimum=True)
            if not self.multi_label:
                raise InputError(
                    f"{name_option('label_threshold')} is not used without {name_option('multi_label')}."
                )
