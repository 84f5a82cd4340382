"""The precision-recall break-even point (PRBEP), computed from streamed scores.

Rank the nodes by their score for a class, and select as many as the class has members: at that threshold
precision equals recall. Ties at the threshold count proportionally, so node order does not matter.
"""

import numpy as np

_BUFFER_FACTOR = 1.25  # The lowest scores are discarded when the buffer has this many per member.


class BreakEvenAccumulator:
    """Computes the PRBEP of a class, buffering about `_BUFFER_FACTOR` scores for each of `n_members`."""

    def __init__(self, n_members: int) -> None:
        self._n_members = n_members
        self._threshold = -np.inf  # Never decreases.
        # Indexed by membership (0 or 1): the scores above the threshold, and the count equal to it.
        self._buffers: list[list[np.ndarray]] = [[], []]
        self._above_counts, self._tied_counts = [0, 0], [0, 0]

    def add_scores(self, scores: np.ndarray, is_member: np.ndarray) -> None:
        """Accumulate a chunk of `scores`."""
        candidates = np.flatnonzero(scores >= self._threshold)
        scores, is_member = scores[candidates], is_member[candidates]
        self._retain_scores(0, scores[~is_member])
        self._retain_scores(1, scores[is_member])
        if sum(self._above_counts) >= _BUFFER_FACTOR * self._n_members:
            self._raise_threshold()

    def compute_prbep(self, n_nodes: int) -> float:
        """Return the PRBEP among `n_nodes`. Nodes that were never added tie for the lowest rank."""
        self._raise_threshold()
        members_above, n_above = self._above_counts[1], sum(self._above_counts)
        if self._threshold == -np.inf:
            tied_fraction = (self._n_members - members_above) / (n_nodes - n_above)
        else:
            tied_fraction = self._tied_counts[1] / sum(self._tied_counts)
        return (members_above + (self._n_members - n_above) * tied_fraction) / self._n_members

    def _retain_scores(self, membership: int, scores: np.ndarray) -> None:
        self._buffers[membership].append(scores[scores > self._threshold])
        self._above_counts[membership] += len(self._buffers[membership][-1])
        self._tied_counts[membership] += int(np.count_nonzero(scores == self._threshold))

    def _raise_threshold(self) -> None:
        if sum(self._above_counts) >= self._n_members:
            scores = np.concatenate(self._buffers[0] + self._buffers[1])
            nonmember_count = self._above_counts[0]
            self._buffers, self._above_counts, self._tied_counts = [[], []], [0, 0], [0, 0]
            self._threshold = np.partition(scores, -self._n_members)[-self._n_members]
            self._retain_scores(0, scores[:nonmember_count])
            self._retain_scores(1, scores[nonmember_count:])


def compute_prbep(scores: np.ndarray, is_member: np.ndarray) -> float:
    """Return the PRBEP of a class with at least one member, given every node's score for it.

    >>> compute_prbep(np.array([0.9, 0.8, 0.3, 0.1]), np.array([True, False, True, False]))
    0.5
    """
    break_even = BreakEvenAccumulator(int(is_member.sum()))
    break_even.add_scores(scores, is_member)
    return break_even.compute_prbep(len(scores))
