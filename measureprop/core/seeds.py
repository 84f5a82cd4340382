"""Seeds whose ids have been resolved to a graph's nodes."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Seeds:
    """One entry per seed and class of nonzero probability, sorted by node and then class.

    Attributes
    ----------
    node : int64
    label : int32
        The class, from 0 to ``n_classes - 1``.
    probability : float64
        ``r_i(y)``, which sums to 1 per seed. For a real-valued target, the target itself.
    confidence : float64
        ``δ_i``, repeated in each of a seed's entries.
    """

    n_classes: int
    node: np.ndarray
    label: np.ndarray
    probability: np.ndarray
    confidence: np.ndarray

    n_folds = 1  # See `FoldedSeeds`.

    def replace_arrays(self, arrays: Iterable[np.ndarray]) -> Self:
        """Return a copy with new `arrays`, given in the order of the `arrays` property."""
        node, label, probability, confidence = arrays
        return replace(self, node=node, label=label, probability=probability, confidence=confidence)

    def select_entries(self, entries: slice | np.ndarray) -> Self:
        """Return the entries selected by a slice, a mask or an index array."""
        return self.replace_arrays(array[entries] for array in self.arrays.values())

    def select_range(self, start: int, stop: int) -> Self:
        """Return the seeds among nodes ``start:stop``."""
        return self.select_entries(slice(*np.searchsorted(self.node, (start, stop))))

    @property
    def start_offsets(self) -> np.ndarray:
        """The index of each seed's first entry."""
        return np.flatnonzero(np.diff(self.node, prepend=-1))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays in field order, by the keys under which a checkpoint stores held-out seeds."""
        return dict(node=self.node, label=self.label, share=self.probability, confidence=self.confidence)

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in self.arrays.values())).hexdigest()


@dataclass(frozen=True)
class FoldedSeeds(Seeds):
    """Several seed sets with ``m`` classes each: class ``y`` of fold ``f`` is ``f * m + y``.

    A method solves all folds in the same sweeps. They share only the step sizes and the stopping rule.
    """

    n_folds: int = 1

    @classmethod
    def from_folds(cls, folds: Sequence[Seeds]) -> Self:
        m = folds[0].n_classes
        folds = [replace(seeds, label=seeds.label + np.int32(f * m)) for f, seeds in enumerate(folds)]
        node, label, probability, confidence = (
            np.concatenate([seeds.arrays[key] for seeds in folds]) for key in folds[0].arrays
        )
        combined = cls(m * len(folds), node, label, probability, confidence, len(folds))
        return combined.select_entries(np.argsort(combined.node, kind="stable"))

    def select_fold(self, f: int) -> Seeds:
        m = self.n_classes // self.n_folds
        fold = self.select_entries(self.label // m == f)
        return Seeds(m, fold.node, fold.label - np.int32(f * m), fold.probability, fold.confidence)
