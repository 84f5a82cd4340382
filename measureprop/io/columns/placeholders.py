"""Labels that may not be classes: placeholders such as ``unknown`` and ``-1``, and lists such as ``A|B``."""

import logging
import numbers
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import Message, name_option
from measureprop.io.options import SeedOptions, list_values

logger = logging.getLogger(__name__)

PRINTED_LIST = r"""^\[(['"].*['"])?\]$"""
"""A list of strings as Python or JSON prints it, which is how pandas writes one to CSV."""

_MISSING_MARKER = r"unlabel+ed|(no|not)[ _-]?label+(ed)?|nan|#n/a|<na>|\\n"  # Never the name of a class.
_PLACEHOLDER = re.compile(
    r"un(k|known|assigned|classified|defined|annotated|specified|categori[sz]ed|tagged)|missing|"
    r"(no|not)[ _-]?(available|assigned)|none|null|nil|n/?a|<unk>|tbd|todo|\?+|-+|\.|-(1|100|99+)|"
    + _MISSING_MARKER
)


def _get_comparison_key(label: Any) -> str:
    """Return a key that is equal for ``-1``, ``"-1"`` and ``"-1.0"``, and that ignores case."""
    return re.sub(r"(?<=\d)\.0+$", "", str(label).strip().casefold())


def is_placeholder(label: Any) -> bool:
    """Return whether `label` is a usual way to write "no label"."""
    return _PLACEHOLDER.fullmatch(_get_comparison_key(label)) is not None


def parse_unlabelled(options: SeedOptions) -> Callable[[Any], bool]:
    """Return a predicate for the labels that ``options.unlabelled`` lists."""
    keys = set(map(_get_comparison_key, list_values(options.unlabelled))) - {""}
    return lambda label: bool(keys) and _get_comparison_key(label) in keys


def check_placeholders(name: str, labels: Sequence[Any], counts: np.ndarray, options: SeedOptions) -> None:
    """Raise InputError if placeholders outnumber every class, or cannot be one. Warn about any other.

    `counts` is parallel to `labels`.
    """
    if options.unlabelled is not None and "" in (list_values(options.unlabelled) or [""]):
        return
    mask = np.array(list(map(is_placeholder, labels)))
    if not mask.any() or _are_signs(labels):
        return
    indices = sorted(np.flatnonzero(mask).tolist(), key=lambda index: -counts[index])
    markers = [
        index for index in indices if re.fullmatch(_MISSING_MARKER, _get_comparison_key(labels[index]))
    ]
    is_dominant = counts[mask].sum() > counts[~mask].max(initial=0) and counts[indices[0]] > 1
    index = indices[0] if is_dominant or not markers else markers[0]
    label = labels[index]
    problem = (
        f"{name}: {label!r} is the label of {counts[index]:,} of {counts.sum():,} rows, and may mean that "
        f"they have none. Pass {name_option('SeedOptions.unlabelled', label)} to infer their labels, or "
        f"{name_option('SeedOptions.unlabelled', '')} to keep it as a class."
    )
    if is_dominant or markers:
        raise InputError(problem)
    logger.warning(Message(problem))


def check_label_lists(name: str, labels: Sequence[Any]) -> None:
    """Raise InputError if a label such as ``A|B`` has an item that is a label, or is elsewhere in a list."""
    texts = [label for label in labels if isinstance(label, str)]
    whole_labels = set(texts)
    for separator in "|;,":
        lists = {
            text: [item.strip() for item in text.split(separator)] for text in texts if separator in text
        }
        positions = defaultdict(set)  # In a hierarchy, such as animal|cat, each item has one position.
        for items in lists.values():
            for position, item in enumerate(items):
                positions[item].add(position)
        # Commas also occur in names.
        quantifier = all if separator == "," else any
        for text, items in lists.items():
            is_printed_list = separator == "," and re.fullmatch(PRINTED_LIST, text)
            if is_printed_list or quantifier(
                item in whole_labels or len(positions[item]) > 1 for item in items
            ):
                raise InputError(
                    f"{name}: {text!r:.80} may be one label or several. "
                    f"Pass {name_option('SeedOptions.label_separator', separator)} to split it, or "
                    f"{name_option('SeedOptions.label_separator', 'none')} to keep it whole."
                )


def is_minus_one_unlabelled(labels: Sequence[Any]) -> bool:
    """Return whether -1 in a pandas Series means unlabelled, as it does in scikit-learn's label vectors.

    It is a class among the signs -1 and 1, and beside other negative numbers.
    """
    negatives = [label for label in labels if isinstance(label, numbers.Real) and float(label) < 0]
    return negatives == [-1] and not _are_signs(labels)


def _are_signs(labels: Sequence[Any]) -> bool:
    return {_get_comparison_key(label).removeprefix("+") for label in labels} == {"-1", "1"}
