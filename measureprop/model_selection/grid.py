"""The grid of settings that `tune` searches."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# By degree_power: factors of the default mu and nu / mu.
_FACTORS_BY_POWER: dict[float, list[tuple[float, float]]] = {
    0.0: [(1, 1), (8, 1), (0.1, 1), (1, 10), (1, 100)],
    0.5: [(1, 1), (1, 10)],
}


@dataclass(frozen=True)
class Setting:
    """A method and its `options`. For measure, the factors scale the default mu and nu under `options`."""

    method: str = "measure"
    options: Mapping[str, float] = field(default_factory=dict)
    mu_factor: float = 1
    nu_factor: float = 1


NEIGHBOR_COUNTS = (5, 10, 20, 40)
DEFAULT_SETTING = Setting()
MEASURE_GRID = [
    Setting("measure", {"degree_power": power} if power else {}, mu, mu * ratio)
    for power, factors in _FACTORS_BY_POWER.items()
    for mu, ratio in factors
]
OTHER_METHODS_GRID = [
    Setting("poisson"),
    Setting("harmonic"),
    Setting("spreading", {"alpha": 0.9}),
]
