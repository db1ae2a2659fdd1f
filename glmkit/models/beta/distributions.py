"""The beta and the beta-binomial. The second coordinate is log φ, and the shapes are μφ and (1 − μ)φ."""

from typing import Any

import numpy as np
import scipy

from glmkit.arrays import Array, total
from glmkit.engine.rows import Outcome, Source
from glmkit.families import Binomial
from glmkit.families.family import Bounds
from glmkit.families.links import DENSITY_SLOPES
from glmkit.families.special import rising_factorial, trigamma
from glmkit.fitting.baseline import mean_response
from glmkit.models.distributional.distribution import NEAR, SETTLED, At, Edge, Linked, Terms, Trend, settled

# A function of one shape, with its first two derivatives in the shape's log.
Piece = tuple[Any, Any, Any]
_NO_SPREAD = (
    "The precision is infinite: {response} is no more dispersed than a binomial count, so this is the "
    "binomial fit. Use family='binomial'."
)


def _log_gamma(shape: Array, second: bool) -> Piece:
    slope = shape * scipy.special.digamma(shape)
    return scipy.special.gammaln(shape), slope, slope + shape * shape * trigamma(shape) if second else 0.0


class _OfShapes(Linked):
    coordinates = 2

    def _shapes(self, at: At, tails: Any = None) -> tuple[Array, Array, Array]:
        (log_lower, log_upper, _, _), log_phi = tails or self.link.tails(at[0]), at[1].clip(-SETTLED, SETTLED)
        first, second = (np.exp(np.maximum(own + log_phi, -150)) for own in (log_lower, log_upper))
        return first, second, np.exp(log_phi)

    def _chained(self, at: At, tails: Any, pieces: tuple[Piece, Piece, Piece], second: bool) -> Terms:
        """The terms of a sum of functions of the two shapes and of φ."""
        (up, down), (a, b, c) = tails[2:], pieces
        information = {}
        if second:
            bend = DENSITY_SLOPES[self.link.name](at[0])
            information = {
                (0, 0): down * (b[1] * (bend + down) - b[2] * down) - up * (a[2] * up + a[1] * (bend - up)),
                (0, 1): b[2] * down - a[2] * up,
                (1, 1): -(a[2] + b[2] + c[2]),
            }
        terms = Terms(a[0] + b[0] + c[0], [a[1] * up - b[1] * down, a[1] + b[1] + c[1]], information)
        return settled(terms, 1, np.abs(at[1]))

    def start(self, source: Source) -> list[float]:
        eta, offset = mean_response(Binomial(self.link), source)
        mean = self.link.inverse(eta)
        variance = (
            source.over_outcomes(lambda own: total((own.y - mean) ** 2, own.weights)) / source.totals[1]
        )
        return [eta - offset, float(np.log(np.clip(mean * (1 - mean) / variance - 1, 0.5, 1e8)))]


class BetaShare(_OfShapes):
    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        tails, pieces = self.link.tails(at[0]), []
        *shapes, phi = self._shapes(at, tails)
        for shape, log in zip(shapes, (np.log(outcome.y), np.log1p(-outcome.y)), strict=True):
            value, slope, curve = _log_gamma(shape, second)
            product = shape * log
            pieces.append((product - log - value, product - slope, product - curve))
        return self._chained(at, tails, (pieces[0], pieces[1], _log_gamma(phi, second)), second)

    def variance(self, at: At, size: Any) -> Array:
        a, b, phi = self._shapes(at)
        return np.asarray(a * b / (phi**2 * (1 + phi)))

    def bounds(self, y: Array, at: At, size: Any) -> Bounds:
        below = scipy.special.betainc(*self._shapes(at)[:2], y)
        return below, below

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        # A draw that rounds to an end could not be fitted again.
        return np.asarray(rng.beta(*self._shapes(at)[:2]).clip(1e-300, 1 - 1e-16))


class BetaCount(_OfShapes):
    discrete = sized = True
    edges = (Edge(1, 1.0, _NO_SPREAD),)

    def terms(self, outcome: Outcome, at: At, second: bool) -> Terms:
        trials, tails = np.round(outcome.size), self.link.tails(at[0])
        successes, gammaln, (*shapes, phi) = (
            np.round(outcome.y * trials),
            scipy.special.gammaln,
            self._shapes(at, tails),
        )
        pieces = []
        for count, shape, log in zip((successes, trials - successes), shapes, tails[:2], strict=True):
            value, slope, curve = rising_factorial(count, shape)
            pieces.append((value + count * log - gammaln(count + 1), slope + count, curve))
        value, slope, curve = rising_factorial(trials, phi)
        return self._chained(
            at, tails, (pieces[0], pieces[1], (gammaln(trials + 1) - value, -slope - trials, -curve)), second
        )

    def variance(self, at: At, size: Any) -> Array:
        a, b, phi = self._shapes(at)
        return np.asarray(a * b / phi**2 * (size + phi) / (size * (1 + phi)))

    def bounds(self, y: Array, at: At, size: Any) -> Bounds:
        a, b, phi, y, trials = np.broadcast_arrays(*self._shapes(at), y, np.round(size))
        # From one count to the next the probability changes by a simple ratio.
        log_chance = (
            trials * np.log(b / phi) + rising_factorial(trials, b)[0] - rising_factorial(trials, phi)[0]
        )
        successes, below, rows = np.round(y * trials), np.zeros(len(y)), np.arange(len(y))
        for count in range(int(successes.max(initial=0))):
            rows = rows[successes[rows] > count]
            below[rows] += np.exp(log_chance[rows])
            left = trials[rows] - count
            log_chance[rows] += np.log(left * (count + a[rows]) / ((count + 1) * (left - 1 + b[rows])))
        return np.minimum(below, 1), np.minimum(below + np.exp(log_chance), 1)

    def draw(self, at: At, size: Any, rng: np.random.Generator) -> Array:
        trials = np.round(size).astype(np.int64)
        return np.asarray(rng.binomial(trials, rng.beta(*self._shapes(at)[:2])) / trials)

    def trends(self, outcome: Outcome, at: At) -> list[Trend]:
        y, (log_lower, log_upper, _, _) = outcome.y, self.link.tails(at[0])
        side = 1.0 * ((y == 1) & (log_upper < -NEAR)) - ((y == 0) & (log_lower < -NEAR))
        # A lower precision makes all or none likelier.
        at_ends = ((y == 0) | (y == 1)) & ((side != 0) | (at[1] < -NEAR))
        spread = np.where(at_ends, -1.0, at[1] > NEAR + np.log(outcome.size))
        return [Trend({0: 1.0}, side), Trend({1: 1.0}, spread, self.informs(1, outcome))]

    def informs(self, coordinate: int, outcome: Outcome) -> Any:
        return coordinate == 0 or np.asarray(outcome.size) > 1.5
