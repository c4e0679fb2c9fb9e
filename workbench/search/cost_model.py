"""Ranks candidates before they are tried: by their quick estimates where there are any, and by what trials showed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import log
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.search.candidates import Candidate
from workbench.search.features import Features

if TYPE_CHECKING:
    from sklearn.ensemble import GradientBoostingRegressor

Score = Callable[[Sequence[Candidate]], NDArray[np.float64]]
"""The higher, the more promising."""

_FAILURE = 2  # a trial that failed counts as this many times the slowest
# What holds the prior's exponent at 1. It weighs as much as two trials whose priors differ by half.
_TRUST = log(1.5) ** 2 / 2


class Observation(NamedTuple):
    """A trial. One that failed has no `us`, and one that is not of CUDA no `prior_us`."""

    features: Features
    us: float | None
    prior_us: float | None


def by_prior(candidates: Sequence[Candidate]) -> NDArray[np.float64]:
    """The score before any trial. A candidate of which the estimate can say nothing comes last."""
    return -np.log([candidate.prior_us or np.inf for candidate in candidates])


def fit_speed(rows: Sequence[Observation], seed: int) -> Score:
    """With no prior: speed as a share of the best. A failure has none."""
    speeds = np.array([1 / row.us if row.us else 0 for row in rows])
    speeds /= speeds.max()
    table = np.stack([row.features for row in rows])
    model, varying = _boosted(table, speeds**2, speeds, seed)

    def score(candidates: Sequence[Candidate]) -> NDArray[np.float64]:
        features = np.stack([candidate.features for candidate in candidates])
        return np.asarray(model.predict(features[:, varying]))

    return score


def fit_correction(rows: Sequence[Observation], seed: int) -> Score:
    """log(time) = exponent * log(prior) + trees(features), for rows that all have a prior.

    Trees are flat beyond what they have seen, so alone they would leave a wrong prior in charge there. The exponent
    starts at 1, and falls to 0 or below as trials contradict the prior.
    """
    slowest = max(row.us or 0 for row in rows)
    times = np.log([row.us or _FAILURE * slowest for row in rows])
    priors = np.log([row.prior_us or np.inf for row in rows])
    passed = np.array([row.us is not None for row in rows])
    exponent = _exponent(priors[passed], times[passed])
    table = np.stack([row.features for row in rows])
    model, varying = _boosted(table, times - exponent * priors, np.exp(times.min() - times), seed)

    def score(candidates: Sequence[Candidate]) -> NDArray[np.float64]:
        features = np.stack([candidate.features for candidate in candidates])
        scores = by_prior(candidates)
        known = np.isfinite(scores)
        scores[known] *= exponent
        return np.asarray(scores - model.predict(features[:, varying]))

    return score


def in_turns(first: Score, second: Score) -> Score:
    """The favourite of one, then that of the other, and so on."""

    def score(candidates: Sequence[Candidate]) -> NDArray[np.float64]:
        return -np.minimum(_places(first(candidates)), _places(second(candidates)) + 0.5)

    return score


def _places(scores: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.argsort(np.argsort(-scores, kind="stable"))


def _exponent(priors: NDArray[np.float64], times: NDArray[np.float64]) -> float:
    """The least-squares slope, drawn towards 1."""
    x, y = priors - priors.mean(), times - times.mean()
    return float((x @ y + _TRUST) / (x @ x + _TRUST))


def _boosted(
    table: Features, wanted: NDArray[np.float64], speeds: NDArray[np.float64], seed: int
) -> tuple[GradientBoostingRegressor, NDArray[np.bool_]]:
    """The model, and the columns that it takes. Fast rows weigh most: only they can win."""
    from sklearn.ensemble import GradientBoostingRegressor  # it uses no threads, which would fight the builders

    varying = np.ptp(table, axis=0) > 0
    varying[0] = True  # the model needs at least one column
    model = GradientBoostingRegressor(
        n_estimators=50, learning_rate=0.15, max_depth=4, max_features=0.3, subsample=0.8, random_state=seed
    )
    model.fit(table[:, varying], wanted, sample_weight=0.2 + speeds)
    return model, varying
