from measureprop.methods.acceleration.momentum import Momentum
from measureprop.methods.base import IterationResult


def simulate_coefficients(alignments):
    """Return each iteration's momentum coefficient in a slow run. A negative alignment is an uphill step."""
    momentum, coefficients = Momentum(), []
    for iteration, alignment in enumerate(alignments):
        momentum.update_schedule(
            IterationResult(objective=0.99**iteration, bound=0.8**iteration, target=0), alignment
        )
        coefficients.append(momentum.compute_coefficients()[1])
    return coefficients


def test_uphill_step_during_warmup_resets_schedule():
    assert simulate_coefficients([1] * 4 + [-1] + [1] * 20)[5:] == simulate_coefficients([1] * 20)


def test_later_uphill_step_restarts_with_slower_growth():
    steady, restarted = simulate_coefficients([1] * 40), simulate_coefficients([1] * 20 + [-1] + [1] * 19)
    assert restarted[20] == 0
    assert steady[5] < restarted[21] < steady[19]
    assert restarted[21] < restarted[39] < steady[19]
