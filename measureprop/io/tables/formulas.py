"""Reversible escaping of text that a spreadsheet would evaluate as a formula (CSV injection).

A value that starts with ``=``, ``+``, ``-``, ``@``, a tab or a carriage return is prefixed with an
apostrophe. So is one with apostrophes before such a character, which makes the escaping injective.
Numbers such as ``-1`` and a bare sign are not escaped.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, match_regex

RESULT_COLUMNS = ("id", "label", "score", "margin", "status")

_FORMULA_PATTERN = r"^'*([\t\r]|\s*[=+\-@])"
_NUMBER_OR_SIGN_PATTERN = r"^'*[+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?$"


def _needs_escape(text: pa.Array) -> np.ndarray:
    is_formula = match_regex(text, _FORMULA_PATTERN)
    return is_formula & ~match_regex(text, _NUMBER_OR_SIGN_PATTERN) if is_formula.any() else is_formula


def escape_formulas(text: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate."""
    is_formula = _needs_escape(text)
    if not is_formula.any():
        return text
    return pc.if_else(from_numpy(is_formula), pc.utf8_replace_slice(text, 0, 0, "'"), text)


def unescape_formulas(text: pa.Array) -> pa.Array:
    """Undo `escape_formulas`."""
    if not pc.any(has_apostrophe := pc.starts_with(text, "'")).as_py():
        return text
    is_escaped = pc.and_(has_apostrophe, from_numpy(_needs_escape(text)))
    return pc.if_else(is_escaped, pc.utf8_slice_codeunits(text, 1), text)
