"""The exact conditional likelihood of matched sets, given the number of cases in each.

With one case, or one control, it is a multinomial's. Otherwise the rows are taken as independent trials whose
expected number of cases is the observed one. The chance of exactly that number is a sum over the roots of
unity of their characteristic function, which is exact once no other likely number falls on the same phase.
That takes a few dozen terms for a set of any size.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from glmkit.arrays import Array

# Terms, and chances of other numbers of cases, below e to the minus this are dropped.
_NEGLIGIBLE = 45.0
# The most rows that are evaluated at once, unless one set has more.
_ROWS = 30_000


@dataclass(frozen=True)
class _Batch:
    """Sets of one size. `rows` is (size, sets). Where `signs` is -1 the controls are fewer, and are the `chosen`."""

    span: slice
    shape: tuple[int, int]
    chosen: Array
    signs: Array


def _one_chosen(eta: Array, columns: Array | None) -> tuple[float, Array, Array | None]:
    """The sum of the log normalising constants, each row's chance, and the covariance of the chosen row's columns."""
    top = eta.max(0)
    shares = np.exp(eta - top)
    sums = shares.sum(0)
    shares /= sums
    if columns is None:
        return float((top + np.log(sums)).sum()), shares, None
    centred = ((columns - np.einsum("pis,is->ps", columns, shares)[:, None]) * np.sqrt(shares)).reshape(
        len(columns), shares.size
    )
    return float((top + np.log(sums)).sum()), shares, centred @ centred.T


def _tilt(eta: Array, chosen: Array) -> tuple[Array, Array]:
    """What to add to each set's log odds so that about the right number is expected, and the chances then."""
    ordered, sets = np.sort(eta, axis=0), np.arange(eta.shape[1])
    tilt = -(ordered[-chosen, sets] + ordered[-chosen - 1, sets]) / 2
    for _ in range(100):
        chances = scipy.special.expit(eta + tilt)
        if np.abs(excess := chances.sum(0) - chosen).max() < 0.5:
            break
        tilt = tilt - (excess / ((chances * (1 - chances)).sum(0) + 1e-10)).clip(-1, 1)
    return tilt, chances


def _several_chosen(eta: Array, chosen: Array, columns: Array | None) -> tuple[float, Array, Array | None]:
    """The same for any numbers chosen."""
    tilt, chances = _tilt(eta, chosen)
    variances = (chances * (1 - chances)).sum(0)
    reach = _NEGLIGIBLE / 3 + math.sqrt(
        _NEGLIGIBLE**2 / 9 + 2 * _NEGLIGIBLE * variances.max()
    )  # Bernstein's bound
    # An odd count has no root at -1, where a chance of one half would divide by 0.
    count = min(len(eta) - int(chosen.min()) + 1, int(reach) + 2) | 1
    angles = 2 * np.pi * np.arange(count // 2 + 1) / count
    angles = angles[variances.min() * (1 - np.cos(angles)) < _NEGLIGIBLE]
    total, inclusion, spread = np.zeros(len(chosen)), np.zeros(eta.shape), np.zeros(eta.shape)
    terms = []
    for angle in angles:
        turn = complex(math.cos(angle), math.sin(angle))
        factors = 1 + chances * (turn - 1)
        weights = factors.prod(0) * np.exp(-1j * angle * chosen) * ((2 if angle else 1) / count)
        shares = chances * turn / factors
        total += weights.real
        inclusion += (weighted := shares * weights).real
        if columns is not None:
            spread += (weighted * (1 - shares)).real
            sums = [np.einsum("pis,is->ps", columns, part) for part in (shares.real, shares.imag)]
            terms.append((weights, sums[0] + 1j * sums[1]))
    inclusion /= total
    logs = np.log(total).sum() + np.logaddexp(0, eta + tilt).sum() - tilt @ chosen
    if columns is None:
        return float(logs), inclusion, None
    flat, means = columns.reshape(len(columns), eta.size), np.einsum("pis,is->ps", columns, inclusion)
    information = flat * (spread / total).ravel() @ flat.T
    for weights, sums in terms:
        information += ((sums - means) * (weights / total) @ (sums - means).T).real
    return float(logs), inclusion, information


class Sets:
    """`order` lists the rows of the sets that have both cases and controls, as the batches hold them."""

    def __init__(self, codes: Array, cases: Array) -> None:
        sizes, counts = np.bincount(codes), np.bincount(codes, cases).round().astype(np.intp)
        chosen = np.minimum(counts, sizes - counts)
        by_set = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        self.informative, starts, keys = chosen > 0, sizes.cumsum() - sizes, 2 * sizes + (chosen > 1)
        self.batches, parts, done = list[_Batch](), [np.zeros(0, dtype=np.intp)], 0
        for key in np.unique(keys[self.informative]):
            alike, size = np.flatnonzero((keys == key) & self.informative), int(key) // 2
            for sets in np.array_split(alike, min(len(alike) * size // _ROWS + 1, len(alike))):
                parts.append(by_set[(starts[sets] + np.arange(size)[:, None]).ravel()])
                span = slice(done, done := done + len(parts[-1]))
                signs = np.where(chosen[sets] == counts[sets], 1.0, -1.0)
                self.batches.append(_Batch(span, (size, len(sets)), chosen[sets], signs))
        self.order = np.concatenate(parts)
        self.codes, self.cases = codes[self.order], cases[self.order]

    def evaluate(self, eta: Array, columns: Array | None = None) -> tuple[float, Array, Array]:
        """The log-likelihood, each row's chance of being a case, and the information in some columns."""
        loglik, chances, width = 0.0, np.empty(len(eta)), 0 if columns is None else len(columns)
        information = np.zeros((width, width))
        for batch in self.batches:
            signed, flipped = eta[batch.span].reshape(batch.shape) * batch.signs, batch.signs < 0
            own = None if columns is None else columns[:, batch.span].reshape(width, *batch.shape)
            if batch.chosen[0] == 1:
                logs, shares, part = _one_chosen(signed, own)
            else:
                logs, shares, part = _several_chosen(signed, batch.chosen, own)
            loglik += float(np.vdot(signed, self.cases[batch.span].reshape(batch.shape) != flipped)) - logs
            chances[batch.span] = np.where(flipped, 1 - shares, shares).ravel()
            information += 0 if part is None else part
        return loglik, chances.clip(0, 1), information
