"""The p-step and the q-step on packed rows (see `core.packed`).

Each takes its weighted mean over the classes that the neighbors list, keeps the ``k`` largest, and
gives every other class the mean of the rest. The field ``x`` packs ``log(m q)``. As in `steps`, the
fields hold their rows times the degree scale ``s``.
"""

import math
from typing import Any

import numpy as np

from measureprop.engine.step import RowBlock, RowStep
from measureprop.jit.decorators import inline, kernel

_MAX_LOG = 50.0
_MIN_EXCESS = 1e-20  # A smaller excess is dropped, to avoid subnormal float32 values.
_MIN_SIGNAL = 1e-6  # A node counts as reached once the log ratio of its top class exceeds this.


@inline
def _add_entry(totals: Any, active: Any, count: int, y: Any, amount: float) -> int:
    """Add `amount` to ``totals[y]``, append `y` to `active` if new, and return their count."""
    active[np.uint32(count)] = y
    count += totals[y] == 0
    totals[y] = (totals[y] + amount) or 1e-300
    return count


@inline
def _add_row(totals: Any, active: Any, count: int, rows: Any, row: Any, k: int, weight: float) -> int:
    for slot in range(k):
        if rows[row, slot] == 0:
            break
        count = _add_entry(totals, active, count, np.uint32(rows[row, k + slot]), weight * rows[row, slot])
    return count


@inline
def _select_top_k(totals: Any, active: Any, count: int, m: int, values: Any, classes: Any) -> float:
    """Select the largest `totals`, minus the mean of the remaining classes. Return that mean."""
    k, remainder_total = len(values), 0.0
    for slot in range(k):
        values[slot], classes[slot] = 0, 0
    for entry in range(count):
        value, slot = totals[active[entry]], k - 1
        remainder_total += min(value, values[slot])
        if value > values[slot]:
            while slot and values[slot - 1] < value:
                values[slot], classes[slot] = values[slot - 1], classes[slot - 1]
                slot -= 1
            values[slot], classes[slot] = value, active[entry]
    mean = max(remainder_total, 0.0) / max(m - k, 1)
    for slot in range(k):
        values[slot] = max(values[slot] - mean, 0.0)
    return mean


@inline
def _clear_totals(totals: Any, active: Any, count: int) -> None:
    for entry in range(count):
        totals[active[entry]] = 0


@kernel
def _update_rows(
    is_p_step: bool,
    m: int,
    edges: tuple[np.ndarray, ...],
    seeds: tuple[np.ndarray, np.ndarray, np.ndarray],
    parameters: tuple[float, float, float, float],
    gathered: np.ndarray,
    self_rows: np.ndarray,
    scale: np.ndarray,
    degree: np.ndarray,
    out: np.ndarray,
) -> tuple[float, float]:
    """Run one step on a block. Return its term of the objective, and the count of newly reached nodes."""
    (indptr, indices, weights), (seed_row, seed_label, seed_mass) = edges, seeds
    mu, mu_alpha, nu, omega = parameters
    k, weight_mask = out.shape[1] // 2, -1 if len(weights) > 1 else 0
    totals, active = np.zeros(m), np.zeros(m + 1, np.uint32)
    relaxed, relaxed_classes = np.zeros(m), np.zeros(2 * k + 1, np.uint32)
    logs, classes = np.zeros(k), np.zeros(k, np.uint32)
    objective, n_newly_reached, entry = 0.0, 0.0, 0
    for i in range(len(out)):
        s = np.float64(scale[i, 0])
        count = _add_row(totals, active, 0, self_rows, i, k, mu_alpha / s)
        base_value = mu_alpha / s * self_rows[i, 2 * k]
        for edge in range(indptr[i], indptr[i + 1]):
            weight = mu * s * weights[edge & weight_mask]
            count = _add_row(totals, active, count, gathered, indices[edge], k, weight)
            base_value += weight * gathered[indices[edge], 2 * k]
        while not is_p_step and entry < len(seed_row) and seed_row[entry] == i:
            count = _add_entry(totals, active, count, np.uint32(seed_label[entry]), seed_mass[entry])
            entry += 1

        remainder = base_value + _select_top_k(totals, active, count, m, logs, classes)
        gamma = nu + mu * degree[i, 0] + mu_alpha
        for slot in range(k):
            logs[slot] = logs[slot] / gamma if is_p_step else math.log(1 + logs[slot] / (remainder + 1e-300))

        if omega != 1:  # Over-relaxation: omega * new + (1 - omega) * old.
            n_relaxed = 0
            for slot in range(k):
                if logs[slot]:
                    n_relaxed = _add_entry(
                        relaxed, relaxed_classes, n_relaxed, classes[slot], omega * logs[slot]
                    )
                if out[i, slot]:
                    old = (
                        math.log(1 + np.float64(out[i, slot]) / out[i, 2 * k])
                        if is_p_step
                        else out[i, slot] / s
                    )
                    n_relaxed = _add_entry(
                        relaxed, relaxed_classes, n_relaxed, np.uint32(out[i, k + slot]), (1 - omega) * old
                    )
            _select_top_k(relaxed, relaxed_classes, n_relaxed, m, logs, classes)
            _clear_totals(relaxed, relaxed_classes, n_relaxed)

        n_newly_reached += not is_p_step and logs[0] > _MIN_SIGNAL >= out[i, 0] / s
        total, gain = np.float64(m), 0.0
        for slot in range(k):
            log_ratio = min(logs[slot], _MAX_LOG) if logs[slot] > _MIN_EXCESS else 0.0
            ratio = math.exp(log_ratio)
            total += ratio - 1
            gain += log_ratio * (ratio if is_p_step else base_value + totals[classes[slot]])
            logs[slot] = ratio - 1 if is_p_step else log_ratio
        log_normalizer, factor = math.log(m / total), s / total if is_p_step else s
        for slot in range(k):
            out[i, slot], out[i, k + slot] = factor * logs[slot], classes[slot]
        if is_p_step:
            out[i, 2 * k] = factor
            objective += gamma * (gain / total + log_normalizer)
        else:
            out[i, 2 * k], total_mass = s * log_normalizer, m * base_value
            for position in range(count):
                total_mass += totals[active[position]]
            objective -= gain + total_mass * log_normalizer
        _clear_totals(totals, active, count)
    return objective, n_newly_reached


def _update_block(
    block: RowBlock, is_p_step: bool, s: Any, mu: float, mu_alpha: float, nu: float, omega: float
) -> Any:
    seeds, fields = block.seeds, block.fields
    self_rows, out = (fields["x"], fields["p"]) if is_p_step else (fields["p"], fields["x"])
    return _update_rows(
        is_p_step,
        seeds.n_classes,
        tuple(block.edges),
        (seeds.node - block.start, seeds.label.copy(), seeds.confidence * seeds.probability),
        (float(mu), float(mu_alpha), float(nu), float(omega)),
        block.gathered,
        self_rows,
        fields[s] if isinstance(s, str) else np.ones_like(fields["degree"]),
        fields["degree"],
        out,
    )


update_packed_rows = RowStep(_update_block, ("objective", "n_newly_reached"))
