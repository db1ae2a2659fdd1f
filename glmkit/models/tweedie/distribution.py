"""The compound Poisson and gamma. After the log of the mean, its coordinates are log φ and the logit of power − 1."""

from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, total
from glmkit.engine.rows import Outcome, Source
from glmkit.families import Tweedie
from glmkit.families.family import Bounds
from glmkit.families.special import series_nodes, trigamma
from glmkit.fitting.baseline import mean_response
from glmkit.models.distributional.distribution import At, Edge, Linked, Terms, settled

# The power keeps within these logits. At the upper it is 2 to five digits.
LOWEST, HIGHEST = -5.0, 12.0
_GAMMA = (
    "The power is 2, the end of its range: {response} has no zeros, and this is the gamma fit. Use family='gamma' "
    "with link='log', or try a higher power, as in Tweedie(2.5)."
)


def power_at(logit: Any) -> float:
    return float(1 + scipy.special.expit(np.clip(logit, LOWEST, HIGHEST)).item())


def _series(log_y: Array, log_phi: Array, logit: float) -> Array:
    """The log of Dunn and Smyth's series, with its first and second derivatives in the last two coordinates."""
    special, u, v, shape = (
        scipy.special,
        scipy.special.expit(logit),
        scipy.special.expit(-logit),
        np.exp(-logit),
    )
    level = log_y - np.log(u) - log_phi
    peak = np.exp(np.minimum(v * log_y - log_phi - np.log(v), 30))
    nodes, spacing = series_nodes(peak, np.sqrt(np.maximum(peak, 1) * u))
    # The special functions are looked up, unless there would be more entries than nodes.
    looked_up = nodes.max(initial=0) < nodes.size
    values = np.arange(1.0, nodes.max() + 1) if looked_up else nodes
    slope = values * shape * special.digamma(values * shape)
    tables = [special.gammaln(values + 1) + special.gammaln(values * shape), slope]
    tables.append(slope + (values * shape) ** 2 * trigamma(values * shape))
    gammas, slope, curve = np.take(tables, nodes.astype(np.intp) - 1, axis=1) if looked_up else tables
    logs = nodes * (shape * level - log_phi - np.log(v)) - gammas
    top = logs.max(0)
    shares = np.exp(logs - top)
    shares /= (whole := shares.sum(0))

    def mean(own: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->j", shares, own))

    slope += nodes * (u - shape * (level + v))
    count, by_power = mean(nodes), mean(slope)
    nodes, slope, by_phi = nodes - count, slope - by_power, -(1 + shape)
    bend = count * (shape * (level + 2 * v + u * v) + u * v) - mean(curve)
    second = (
        by_phi**2 * mean(nodes * nodes),
        shape * count + by_phi * mean(nodes * slope),
        bend + mean(slope * slope),
    )
    return np.array([top + np.log(whole * spacing) - log_y, by_phi * count, by_power, *second])


class CompoundPoisson(Linked):
    coordinates, sized = 3, True
    edges = (Edge(2, 1.0, _GAMMA),)

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        y, eta, logit = outcome.y, at[0], at[2].clip(LOWEST, HIGHEST)
        u, v, positive = scipy.special.expit(logit), scipy.special.expit(-logit), y > 0
        log_phi = at[1] - np.log(outcome.size) + np.zeros(len(y))
        series = np.zeros((6, *eta.shape))
        for model in (
            np.ndindex(eta.shape[:-1]) if positive.any() and np.isfinite(log_phi + logit).all() else ()
        ):
            series[:, *model, positive] = _series(
                np.log(y[positive]), log_phi[*model, positive], logit[model].item()
            )
        value, score = series[0], [0 * eta, series[1], series[2]]
        pairs = [(a, b) for a in range(3) for b in range(a, 3)] * second
        information: dict[tuple[int, int], Any] = dict(
            zip(pairs, [0.0, 0.0, 0.0, *-series[3:]], strict=False)
        )
        # The log density also loses the mean number of claims, and the response over their scale.
        both, scale = u * v, np.exp(-log_phi)
        losses = (
            (scale * np.exp(v * eta) / v, (v, -1.0, u - both * eta)),
            (scale * y * np.exp(np.minimum(-u * eta, 300)) / u, (-u, -1.0, -v - both * eta)),
        )
        curves = {(0, 2): -both, (2, 2): both * (1 - (v - u) * eta)}
        for loss, slopes in losses:
            value, score = (
                value - loss,
                [own - loss * slope for own, slope in zip(score, slopes, strict=True)],
            )
            for a, b in pairs:
                information[a, b] = information[a, b] + loss * (slopes[a] * slopes[b] + curves.get((a, b), 0))
        terms = settled(Terms(value, score, information), 2, at[2], HIGHEST)
        return settled(terms, 2, -at[2], -LOWEST)

    def variance(self, at: At, size: Any) -> Array:
        return np.asarray(np.exp(at[1]) * self.mean(at) ** power_at(at[2]) / size)

    def bounds(self, y: Array, at: At, size: Any) -> Bounds:
        found = Tweedie(power_at(at[2])).probability_bounds(y, self.mean(at), size, np.exp(at[1]))
        assert found is not None
        return found

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        return np.asarray(Tweedie(power_at(at[2])).draw(self.mean(at), size, np.exp(at[1]), rng))

    def start(self, source: Source) -> list[float]:
        family = Tweedie(1.5)
        eta, offset = mean_response(family, source)
        deviance = source.over_outcomes(
            lambda own: total(family.unit_deviance(own.y, np.exp(eta)), own.weights)
        )
        return [eta - offset, float(np.log(deviance / source.totals[0])), 0.0]

    def trends(self, outcome: Outcome, at: At) -> Any:
        first, *others = super().trends(outcome, at)
        claims = (2 - power_at(at[2])) * at[0] - at[1]
        return [first._replace(side=-1.0 * ((outcome.y == 0) & (claims < -7))), *others]
