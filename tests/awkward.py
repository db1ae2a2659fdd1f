"""Designs made to be awkward, and a plain dense fit to judge glmkit's by."""

import numpy as np
import pandas as pd
import scipy


def overlapping_dummies(rng, size):
    """Crossed and nested factors, and numbers that are constant within levels."""
    firms, years = rng.choice([6, 40, 200]), rng.choice([3, 12, 50])
    firm, year = rng.integers(min(firms, size // 12), size=size), rng.integers(years, size=size)
    data = {"x": rng.normal(size=size) + year / 10, "firm": firm, "year": year, "sector": firm // 3}
    data |= {"treated": firm % 2, "age": year - firm % 7, "size": rng.normal(size=firms)[firm]}
    terms = ["factor(firm)", "factor(year)", "factor(sector)", "treated", "age", "size"]
    return data, ["x", *rng.permutation(terms)[: rng.integers(3, 7)]]


def near_twins(rng, size):
    """One measurement in two units, rounded or not, perhaps with their difference or a miscoded row."""
    kg = rng.normal(75, 12, size).round(1)
    lb = (kg * 2.20462262).round(rng.choice([1, 3, 5, 15]))
    data = {"x": (kg - 75) / 12, "kg": kg, "lb": lb, "income": rng.lognormal(0, 1.2, size)}
    data |= {"g": rng.choice(list("abc"), size), "twice": 2 * data["income"] + 1}
    if rng.random() < 0.7:
        data["kg"] = np.where(np.arange(size) < rng.integers(1, 3), rng.choice([999, -99, 9999]), kg)
    return data, [*rng.permutation(["kg", "lb", "income", "g", "twice"])]


def miscoded_rows(rng, size):
    """A few values far beyond the rest, and a calendar year with its square."""
    x = rng.normal(size=size)
    typed = np.where(rng.random(size) < 3 / size, rng.choice([999, -9999, 1e6]), x)
    return {"x": x, "typed": typed, "year": rng.integers(1990, 2021, size)}, ["typed", "year", "I(year^2)"]


def empty_cells(rng, size):
    """An interaction of factors in which some combinations never occur."""
    cells = np.flatnonzero(rng.random(20) < 0.75)
    cell = rng.choice(cells, size) if rng.random() < 0.5 else np.resize(cells, size)
    data = {"x": rng.normal(size=size), "a": cell // 5, "b": cell % 5}
    return data, ["x", "factor(a) * factor(b)", *["x:factor(a)"] * rng.integers(2)]


DESIGNS = [overlapping_dummies, near_twins, miscoded_rows, empty_cells]
FAMILIES = ["gaussian", "binomial", "poisson"]


def draw(seed, size):
    """A formula, its data and a family."""
    rng = np.random.default_rng([seed, size])
    data, terms = DESIGNS[seed % 4](rng, size)
    family, eta = FAMILIES[seed // 4 % 3], 0.7 * (data["x"] - data["x"].mean()) + rng.choice([0, -1.5])
    draws = {
        "gaussian": lambda: eta + rng.normal(size=size),
        "binomial": lambda: 1.0 * (rng.logistic(size=size) < eta),
        "poisson": lambda: 1.0 * rng.poisson(np.exp(eta.clip(max=4))),
    }
    return f"y ~ {' + '.join(terms)}", pd.DataFrame(data).assign(y=draws[family]()), family


def orthonormal_columns(x):
    """Gram-Schmidt, repeated: the basis, the columns kept, and whether a column lay near the tolerance."""
    basis, kept, near = np.empty_like(x, order="F"), [], False
    for position, column in enumerate(x.T):
        rest, known = column, basis[:, : len(kept)]
        for _ in range(3):
            rest = rest - known @ (rest @ known)
        share = np.linalg.norm(rest) / max(np.linalg.norm(column), 1e-300)
        near |= 1e-13 < share < 1e-9
        if share > 1e-11:
            basis[:, len(kept)] = rest / np.linalg.norm(rest)
            kept.append(position)
    return basis[:, : len(kept)], kept, near


def _terms(family, y, eta):
    if family == "gaussian":
        return np.sum((y - eta) ** 2), eta, np.ones(len(y))
    if family == "binomial":
        mu = scipy.special.expit(eta)
        return 2 * np.logaddexp(0, (1 - 2 * y) * eta).sum(), mu, mu * scipy.special.expit(-eta)
    mu = np.exp(eta.clip(max=300))
    return 2 * np.sum(scipy.special.xlogy(y, y) - y * eta - y + mu), mu, mu


def newton(x, y, family):
    """The least deviance and its linear predictor, by halved Newton steps that are each solved by QR."""
    eta = np.zeros(len(y))
    deviance, mu, weights = _terms(family, y, eta)
    for _ in range(200):
        triangle = np.linalg.qr(x * np.sqrt(weights + 1e-26)[:, None], mode="r")
        step = x @ scipy.linalg.cho_solve((triangle, False), (y - mu) @ x)
        for _ in range(60):
            if (trial := _terms(family, y, eta + step))[0] <= deviance:
                break
            step /= 2
        else:
            break
        gain, eta = deviance - trial[0], eta + step
        deviance, mu, weights = trial
        if gain < 1e-13 * (1 + deviance):
            break
    return deviance, eta


def is_separated(x, y, family):
    """By one linear programme on an orthonormal basis: can some rows gain while none loses?"""
    sides = {"gaussian": 0 * y, "binomial": 2 * y - 1, "poisson": -1.0 * (y == 0)}[family]
    if not sides.any():
        return False
    moving, held = (x * sides[:, None])[sides != 0], x[sides == 0]
    held = np.linalg.qr(held, mode="r") if len(held) else held
    best = scipy.optimize.linprog(
        -moving.sum(0), -moving, np.zeros(len(moving)), held, np.zeros(len(held)), (-1, 1)
    )
    return (moving @ best.x).min() > -1e-11 and -best.fun > 1e-3
