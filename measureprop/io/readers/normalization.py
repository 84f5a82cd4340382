"""Normalization of the ids and labels in manually edited files.

An id may have been copied from a result file with its formula escape, or use a different Unicode
normalization form than the graph does.
"""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, get_text_bytes, is_text
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.tables.formulas import unescape_formulas

logger = logging.getLogger(__name__)

NodePredicate = Callable[[pa.Array], np.ndarray]
"""Maps text ids to a mask of those that are nodes of the graph."""

_UnicodeForm = Literal["NFC", "NFD"]
_UNICODE_FORMS: tuple[_UnicodeForm, ...] = ("NFC", "NFD")
# UTF-8 text of only these bytes is in NFC: below U+0300, basic Cyrillic, CJK ideographs and most of Hangul.
_NFC_BYTES = bytes([*range(0xCC), 0xD0, 0xD1, *range(0xE4, 0xEA), *range(0xEB, 0xEE)])


def normalize_ids(ids: pa.Array, is_node: NodePredicate) -> pa.Array:
    """Replace each id that is not a node with its NFC, NFD or unescaped form, if that is a node."""
    if _are_normalized(ids):
        return ids
    absent = np.logical_not(is_node(ids))
    unmatched = replacements = ids.filter(from_numpy(absent))
    if not len(unmatched):
        return ids
    forms = [_convert_form(unmatched, form) for form in _UNICODE_FORMS]
    for variant in (*forms, unescape_formulas(unmatched)):
        if not variant.equals(unmatched):
            replacements = pc.if_else(from_numpy(np.asarray(is_node(variant))), variant, replacements)
    return pc.replace_with_mask(ids, from_numpy(absent), replacements)


def unify_unicode_forms(batches: Iterator[EdgeBatch]) -> Iterator[EdgeBatch]:
    """Yield one file's `batches` with all ids in NFC, or in NFD if its first non-ASCII batch is only that."""
    form: _UnicodeForm | None = None
    for batch in batches:
        arrays = {name: getattr(batch, name) for name in ("source", "target", "nodes")}
        columns = {name: ids for name, ids in arrays.items() if _get_max_byte(ids) >= 0x80}
        if form is None and columns:
            is_nfc = all(_has_form(ids, "NFC") for ids in columns.values())
            form = "NFD" if not is_nfc and all(_has_form(ids, "NFD") for ids in columns.values()) else "NFC"
        for name, ids in columns.items():
            if form and not _has_form(ids, form):
                encoded = ids.dictionary_encode()
                batch = batch._replace(
                    **{name: _convert_form(encoded.dictionary, form).take(encoded.indices)}
                )
        yield batch


def _get_max_byte(ids: pa.Array | None) -> int:
    has_text = ids is not None and is_text(ids.type)
    return int(np.frombuffer(get_text_bytes(ids), np.uint8).max(initial=0)) if has_text else 0


def _has_form(ids: pa.Array, form: _UnicodeForm) -> bool:
    data = get_text_bytes(ids).to_pybytes()
    return (form == "NFC" and not data.translate(None, _NFC_BYTES)) or unicodedata.is_normalized(
        form, data.decode()
    )


def _convert_form(ids: pa.Array, form: _UnicodeForm) -> pa.Array:
    return from_text([unicodedata.normalize(form, id_) for id_ in ids.to_pylist()]).cast(ids.type)


def compute_normalization_keys(ids: pa.Array) -> pa.Array:
    """Return a key per id that is equal for all the variants that `normalize_ids` tries."""
    return ids if _are_normalized(ids) else pc.utf8_normalize(pc.utf8_ltrim(ids, "'"), "NFD")


def normalize_label(label: Any) -> Any:
    """Return a text `label` in NFC, so that composed and decomposed accents compare equal."""
    return unicodedata.normalize("NFC", label) if isinstance(label, str) else label


def warn_on_similar_labels(labels: Iterable[str]) -> None:
    """Warn about the first two `labels` that differ only in case, Unicode form or a trailing ``.0``."""
    first_label_of_key: dict[str, str] = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".")
        first = first_label_of_key.setdefault(key, label)
        if first != label:
            logger.warning("The labels %r and %r look alike, but are two classes.", first, label)
            return


def _are_normalized(ids: pa.Array) -> bool:
    data = get_text_bytes(ids).to_pybytes() if is_text(ids.type) else b""
    return data.isascii() and b"'" not in data
