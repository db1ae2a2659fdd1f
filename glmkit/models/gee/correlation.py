"""Working correlations: each is estimated from Pearson residuals, and whitens the rows of a cluster.

The rows come sorted by cluster, and by visit within it. Values have the rows along their last axis.
"""

from abc import ABC, abstractmethod

import numpy as np
import scipy

from glmkit.arrays import Array
from glmkit.formula import limits

# A working correlation keeps every eigenvalue above this, so that no contrast gets a boundless weight.
_LEAST_EIGENVALUE = 1e-4
MOST_UNSTRUCTURED_VISITS = 100


class Correlation(ABC):
    """`clusters` and `visits` are each row's codes, and `weights` each cluster's sampling weight."""

    def __init__(self, clusters: Array, visits: Array, weights: Array) -> None:
        self.clusters, self.visits, self.weights = clusters, visits, weights
        self.sizes = np.bincount(clusters)
        self.starts = np.cumsum(self.sizes) - self.sizes

    @abstractmethod
    def estimate(self, residuals: Array) -> tuple[Array, bool]:
        """The least-squares parameters for the products of standardised residuals, and whether they were held in."""

    @abstractmethod
    def whiten(self, values: Array, alpha: Array) -> Array:
        """The values times an inverse root of each cluster's correlation matrix. They may be overwritten."""

    def gram(self, values: Array, alpha: Array) -> Array:
        """The cross-products of the whitened values."""
        white = self.whiten(values.copy(), alpha)
        return np.asarray(white @ white.T)

    @staticmethod
    @abstractmethod
    def matrix(alpha: Array, size: int) -> Array:
        """The correlations between so many visits."""


class Independence(Correlation):
    def estimate(self, residuals: Array) -> tuple[Array, bool]:
        return np.zeros(0), False

    def whiten(self, values: Array, alpha: Array) -> Array:
        return values

    @staticmethod
    def matrix(alpha: Array, size: int) -> Array:
        return np.eye(size)


class Exchangeable(Correlation):
    def _sums(self, values: Array) -> Array:
        return np.array([np.bincount(self.clusters, row) for row in values])

    def gram(self, values: Array, alpha: Array) -> Array:
        sums = self._sums(values)
        return np.asarray(
            (values @ values.T - sums * (alpha / (1 + (self.sizes - 1) * alpha)) @ sums.T) / (1 - alpha)
        )

    def estimate(self, residuals: Array) -> tuple[Array, bool]:
        sums, squares = self._sums(np.array([residuals, residuals**2]))
        alpha = self.weights @ (sums**2 - squares) / (self.weights @ (self.sizes * (self.sizes - 1.0)))
        # Near its lower bound, the largest cluster would outweigh all the smaller ones.
        least = _LEAST_EIGENVALUE if self.sizes.min() == self.sizes.max() else 0.1
        valid = np.clip(alpha, (least - 1) / (self.sizes.max() - 1), 1 - _LEAST_EIGENVALUE)
        return np.array([valid]), bool(valid != alpha)

    def whiten(self, values: Array, alpha: Array) -> Array:
        shrink = 1 - np.sqrt((1 - alpha) / (1 + (self.sizes - 1) * alpha))
        values -= np.repeat(
            np.add.reduceat(values, self.starts, axis=1) * (shrink / self.sizes), self.sizes, 1
        )
        values /= np.sqrt(1 - alpha)
        return values

    @staticmethod
    def matrix(alpha: Array, size: int) -> Array:
        return np.where(np.eye(size), 1.0, alpha)


class Autoregressive(Correlation):
    """Visits k apart have the correlation αᵏ, whether or not those between them were missed."""

    def __init__(self, clusters: Array, visits: Array, weights: Array) -> None:
        super().__init__(clusters, visits, weights)
        self.gaps = np.where(np.diff(clusters) == 0, np.diff(visits), 0)
        # A few long series are correlated by Fourier's transform, and many short ones shift by shift.
        span, longest = int(visits.max()) + 1, int(self.sizes.max())
        self.by_transform = longest * len(visits) > 30 * len(self.sizes) * span
        work = min(longest * len(visits), 30 * len(self.sizes) * span)
        limits.check_limit(work, 2 * limits.DENSE_CELLS, "ar1 needs", "products", "Give time fewer values.")
        self.pairs = self._by_lag(np.ones(len(visits)))

    def _by_lag(self, values: Array) -> Array:
        """The weighted sum of the products within clusters, at each lag."""
        span = int(self.visits.max()) + 1
        values = values * np.sqrt(self.weights)[self.clusters]
        if self.by_transform:
            series = np.zeros((len(self.sizes), span))
            series[self.clusters, self.visits] = values
            power = (np.abs(scipy.fft.rfft(series, 2 * span)) ** 2).sum(0)
            return np.asarray(scipy.fft.irfft(power)[1:span])
        sums = np.zeros(span)
        for shift in range(1, int(self.sizes.max())):
            lags = (self.visits[shift:] - self.visits[:-shift]) * (
                self.clusters[shift:] == self.clusters[:-shift]
            )
            sums += np.bincount(lags, values[shift:] * values[:-shift], span)
        return sums[1:]

    def estimate(self, residuals: Array) -> tuple[Array, bool]:
        products, lags = self._by_lag(residuals), np.arange(1, len(self.pairs) + 1)

        def slope(alpha: float) -> float:
            return float((self.pairs * alpha**lags - products) @ (lags * alpha ** (lags - 1)))

        # Where only even lags occur, the sign is open, and the grid's order prefers the positive one.
        grid = np.linspace(1, -1, 201) * (1 - _LEAST_EIGENVALUE)
        powers = grid[:, None] ** lags
        best = int(np.argmin((powers * (self.pairs * powers - 2 * products)).sum(1).round(9)))
        low, high = grid[min(best + 1, 200)], grid[max(best - 1, 0)]
        inside = slope(low) < 0 < slope(high)
        alpha = scipy.optimize.brentq(slope, low, high, xtol=1e-14) if inside else grid[best]
        return np.array([alpha]), not inside and best in (0, 200)

    def whiten(self, values: Array, alpha: Array) -> Array:
        carried = np.r_[0, alpha ** np.arange(1, self.gaps.max() + 1)][self.gaps]
        values[:, 1:] = (values[:, 1:] - carried * values[:, :-1]) / np.sqrt(1 - carried**2)
        return values

    @staticmethod
    def matrix(alpha: Array, size: int) -> Array:
        return np.asarray(scipy.linalg.toeplitz(alpha ** np.arange(size)))


class Unstructured(Correlation):
    """A correlation for each pair of visits, and NaN for a pair that no cluster has."""

    def __init__(self, clusters: Array, visits: Array, weights: Array) -> None:
        super().__init__(clusters, visits, weights)
        self.span, remedy = int(visits.max()) + 1, "Let time number the visits, or use correlation='ar1'."
        limits.check_limit(self.span, MOST_UNSTRUCTURED_VISITS, "time has", "values", remedy)
        self.pairs = self._products(np.ones(len(visits)))
        # Clusters of one size go together: their rows, their distinct patterns of visits, and the one each has.
        self.batches = []
        for size in np.unique(self.sizes[self.sizes > 1]):
            rows = self.starts[self.sizes == size, None] + np.arange(size)
            keys = visits[rows].astype(np.uint8).view(f"V{size}")[:, 0]
            _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
            self.batches.append((rows, visits[rows[first]], pattern))

    def _products(self, values: Array) -> Array:
        wide = np.zeros((len(self.sizes), self.span))
        wide[self.clusters, self.visits] = values
        return np.asarray(((wide.T * self.weights) @ wide)[np.triu_indices(self.span, 1)])

    def _by_pattern(self, alpha: Array) -> list[Array]:
        whole = self.matrix(alpha, self.span)
        return [whole[patterns[:, :, None], patterns[:, None]] for _, patterns, _ in self.batches]

    def estimate(self, residuals: Array) -> tuple[Array, bool]:
        alpha = self._products(residuals) / self.pairs
        least = min(float(np.linalg.eigvalsh(own).min()) for own in self._by_pattern(alpha))
        # Pairs from different clusters need not make a correlation matrix. Shrinking them all does.
        floor = 100 * _LEAST_EIGENVALUE
        return (alpha * (1 - floor) / (1 - least), True) if least < floor else (alpha, False)

    def whiten(self, values: Array, alpha: Array) -> Array:
        for (rows, _, pattern), own in zip(self.batches, self._by_pattern(alpha), strict=True):
            roots = np.linalg.inv(np.linalg.cholesky(own))
            for part in np.array_split(np.arange(len(rows)), rows.size * rows.shape[1] // 1_000_000 + 1):
                gathered = values[:, rows[part]].transpose(1, 2, 0)
                values[:, rows[part]] = (roots[pattern[part]] @ gathered).transpose(2, 0, 1)
        return values

    @staticmethod
    def matrix(alpha: Array, size: int) -> Array:
        upper = np.zeros((size, size))
        upper[np.triu_indices(size, 1)] = alpha
        return np.asarray(upper + upper.T + np.eye(size))


STRUCTURES: dict[str, type[Correlation]] = {
    "independence": Independence,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "unstructured": Unstructured,
}
