"""The conditional logit with a Gaussian prior, fitted by Newton's method.

The parameters are one weight per channel, followed by each class's weights of the inputs.
"""

from dataclasses import dataclass

import numpy as np

_MAX_ITERATIONS = 20
_MIN_DECREMENT = 1.0  # In nats. One more Newton step leaves an error far below the posterior's width.
_SCALE_SD = 0.4


@dataclass(frozen=True)
class Design:
    """The (n, m, n_channels) `channels` and the (n, n_inputs) `inputs` of some nodes, as float32."""

    channels: np.ndarray
    inputs: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> "Design":
        return Design(self.channels[rows], self.inputs[rows])

    def compute_logits(self, parameters: np.ndarray) -> np.ndarray:
        n, m, k = self.channels.shape
        parameters = parameters.astype(np.float32)
        shared_terms = (self.channels.reshape(-1, k) @ parameters[:k]).reshape(n, m)
        return shared_terms + self.inputs @ parameters[k:].reshape(m, -1).T

    def compute_gradients(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (n, n_parameters) gradient of each row's logits times its `coefficients`, (n, m)."""
        by_class = coefficients[:, :, None] * self.inputs[:, None, :]
        return np.hstack(
            [(coefficients[:, None, :] @ self.channels)[:, 0], by_class.reshape(len(by_class), -1)]
        )


@dataclass(frozen=True)
class LogitFit:
    """The posterior's mode, and the Hessian of its negative logarithm."""

    parameters: np.ndarray
    hessian: np.ndarray


def apply_softmax(logits: np.ndarray) -> np.ndarray:
    by_class = np.ascontiguousarray(logits.T)  # NumPy reduces a short last axis slowly.
    by_class = np.exp(np.maximum(by_class - by_class.max(axis=0), -60))
    return np.ascontiguousarray((by_class / by_class.sum(axis=0)).T)


def fit_logit(
    design: Design, targets: np.ndarray, mean: np.ndarray, covariance: np.ndarray, input_sd: np.ndarray
) -> LogitFit:
    """Fit the (n, m) `targets`.

    The channels' weights have a prior with `mean` and `covariance`, and the inputs' weights one with the
    mean 0 and the standard deviations `input_sd`.
    """
    m, k = targets.shape[1], len(mean)
    precision = np.diag(np.append(np.zeros(k), np.tile(input_sd**-2.0, m)))
    precision[:k, :k] = np.linalg.inv(covariance)
    mean = np.append(mean, np.zeros(len(precision) - k))

    def evaluate(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, offset = apply_softmax(design.compute_logits(parameters)), parameters - mean
        log_likelihood = (targets * np.log(probabilities)).sum(dtype=np.float64)
        return offset @ precision @ offset / 2 - log_likelihood, probabilities

    parameters = mean / 2  # At `mean` the softmax may saturate, which makes the first steps overshoot.
    loss, probabilities = evaluate(parameters)
    for _ in range(_MAX_ITERATIONS):
        residuals = targets - probabilities
        gradient = np.append(residuals.ravel() @ design.channels.reshape(-1, k), residuals.T @ design.inputs)
        gradient = gradient - precision @ (parameters - mean)
        hessian = _compute_hessian(design, probabilities) + precision
        step = np.linalg.solve(hessian, gradient)
        for step_size in 0.5 ** np.arange(10):
            new_loss, probabilities = evaluate(parameters + step_size * step)
            if new_loss <= loss:
                break
        parameters, loss = parameters + step_size * step, new_loss
        if gradient @ step < _MIN_DECREMENT:
            break
    return LogitFit(parameters, hessian)


def _compute_hessian(design: Design, probabilities: np.ndarray) -> np.ndarray:
    """Return the Hessian of the negative log likelihood: the covariance of the logits' gradients."""
    (n, m, k), d = design.channels.shape, design.inputs.shape[1]
    means, weighted = design.compute_gradients(probabilities), design.channels * probabilities[:, :, None]
    hessian = -(means.T @ means).astype(np.float64)
    hessian[:k, :k] += weighted.reshape(-1, k).T @ design.channels.reshape(-1, k)
    mixed = (weighted.reshape(n, -1).T @ design.inputs).reshape(m, k, d).transpose(1, 0, 2).reshape(k, m * d)
    hessian[:k, k:] += mixed
    hessian[k:, :k] += mixed.T
    indices = k + np.arange(m * d).reshape(m, d)
    hessian[indices[:, :, None], indices[:, None, :]] += (means[:, k:].T @ design.inputs).reshape(m, d, d)
    return hessian


def compute_leave_one_out_logits(
    design: Design, targets: np.ndarray, fit: LogitFit, stratified: bool = False
) -> np.ndarray:
    """Return each row's logits after one Newton step toward the fit without that row.

    Removing a row makes its class rarer, so without signal the accuracy is below chance. If `stratified`,
    the other rows of its class take over its weight.
    """
    n, m, k = design.channels.shape
    logits = design.compute_logits(fit.parameters)
    gradients = design.compute_gradients(targets - apply_softmax(logits))
    if stratified:
        class_counts = targets @ targets.sum(axis=0)
        gradients -= (targets @ (targets.T @ gradients) - gradients) / np.maximum(class_counts - 1, 1)[
            :, None
        ]
    steps = gradients @ np.linalg.inv(fit.hessian).astype(np.float32)
    class_terms = steps[:, k:].reshape(n, m, -1) @ design.inputs[:, :, None]
    return logits - (design.channels @ steps[:, :k, None] + class_terms)[:, :, 0]


def fit_logit_scale(logits: np.ndarray, base_logits: np.ndarray, targets: np.ndarray) -> float:
    """Return the `scale` at which ``scale * logits + (1 - scale) * base_logits`` best predicts `targets`."""
    scales = np.linspace(0.1, 1.5, 15)
    values, base = np.ascontiguousarray(logits.T), base_logits.astype(np.float32)[:, None]
    log_posteriors = []
    for scale in scales.tolist():
        scaled = base + scale * (values - base)
        scaled = np.maximum(scaled - scaled.max(axis=0), -40)
        log_likelihood = np.sum(scaled * targets.T) - np.log(np.exp(scaled).sum(axis=0)).sum()
        log_posteriors.append(log_likelihood - ((scale - 1) / _SCALE_SD) ** 2 / 2)
    return float(scales[np.argmax(log_posteriors)])
