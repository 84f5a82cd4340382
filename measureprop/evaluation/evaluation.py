"""`Evaluation`, the return value of `evaluate`."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text
from measureprop.reporting.text import format_evaluation


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Classification metrics on the nodes that were not seeds. It prints as a summary.

    Attributes
    ----------
    basis : str
        The source of the true labels.
    n_scored : int
    left_out, unlabelled : dict
        By cause, the count of true labels that were not scored, and the count of scored nodes that got
        no label and so are incorrect.
    accuracy, balanced_accuracy, macro_f1 : float or None
        None if the seeds are unfit to estimate them; `verdict` then says why.
    accuracy_interval : [low, high]
        The 95% Wilson interval, for nodes distributed like those scored.
    baseline : dict
        The ``label`` of the majority class, and the three metrics if every node got that label.
    signal : bool or None
        Whether the agreement with the truth is significant. None if the sample is too small.
    verdict : str
        `signal` as a sentence.
    classes : list of dict
        ``label``, ``support``, ``predicted``, ``unlabelled``, ``precision``, ``recall``, ``f1`` and
        ``prbep``. Undefined values are None.
    confusions : list of ``[true, predicted, count]``
        The nonzero cells of `confusion`. A predicted class of -1 means no label.
    calibrated : bool
        Whether the confidence is a probability rather than an uncalibrated score.
    reliability : list of dict
        The ``count``, mean ``confidence`` and ``accuracy`` of up to ten quantile bins of labelled nodes.
    calibration_error, calibration_noise : float or None
        If `calibrated`, the mean of ``|confidence - accuracy|`` over the bins, and its expected value
        under perfect calibration with bins of those sizes.
    """

    basis: str
    n_scored: int
    left_out: dict[str, int]
    unlabelled: dict[str, int]
    accuracy: float | None
    balanced_accuracy: float | None
    macro_f1: float | None
    accuracy_interval: list[float] | None
    baseline: dict[str, Any]
    signal: bool | None
    verdict: str
    classes: list[dict[str, Any]]
    confusions: list[list[int]]
    calibrated: bool
    reliability: list[dict[str, float]]
    calibration_error: float | None
    calibration_noise: float | None

    @property
    def confusion(self) -> np.ndarray:
        """(m, m + 1) counts by true and predicted class, ordered as `classes`. Column m is no label."""
        matrix = np.zeros((len(self.classes), len(self.classes) + 1), np.int64)
        true, predicted, count = np.array(self.confusions).T
        matrix[true, predicted] = count
        return matrix

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return asdict(self)

    def to_arrow(self) -> pa.Table:
        """Return `classes` as a table."""
        columns = {name: [row[name] for row in self.classes] for name in self.classes[0]}
        return pa.table(columns | {"label": [str(label) for label in columns["label"]]})

    def to_confusion_table(self) -> pa.Table:
        """Return `confusions` as a table of ``true``, ``predicted`` and ``count``."""
        labels = from_text([str(row["label"]) for row in self.classes])
        true, predicted, count = np.array(self.confusions).T
        columns = {
            "true": labels.take(true),
            "predicted": labels.take(pa.array(predicted, mask=predicted < 0)),
        }
        return pa.table(columns | {"count": from_numpy(count)})

    def __repr__(self) -> str:
        return format_evaluation(vars(self))
