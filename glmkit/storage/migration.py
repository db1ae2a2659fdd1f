"""Brings the content of an older model file up to the present version, with its meaning unchanged."""

from typing import Any

import numpy as np

from glmkit.formula.syntax import parse
from glmkit.storage.values import Damaged, write_number


def _array(values: list[Any], logical: bool = False) -> dict[str, Any]:
    return {"shape": [len(values)], "values": [1 * value for value in values], "logical": logical}


def _elastic_net_state(old: dict[str, Any]) -> dict[str, Any]:
    state = {name: old[name] for name in ("l1_ratio", "rule", "seed", "folds")}
    state |= {"penalty": old["penalty"], "fitted_penalty": old["penalty"], "search": None, "fold_count": 0}
    if (found := old.get("validation")) is None:
        return state
    path = {name: found[name] for name in ("intercepts", "slopes", "deviances", "null_deviance")}
    path |= {"penalties": _array(found["penalties"]), "converged": _array(found["converged"], True)}
    search = {"path": path, "mean": found["mean"], "standard_error": found["standard_error"]}
    search["converged"] = _array(found["folds_converged"], True)
    return state | {"penalty": None, "search": search, "fold_count": found["folds"]}


def _from_likelihood(model: dict[str, Any], old: dict[str, Any], method: str) -> None:
    call, estimates, numbers = model["call"], model["estimates"], model["statistics"]
    kept = ("root", "iterations", "on_boundary", "ill_conditioned", "aliasing", "separation")
    estimates |= {name: old[name] for name in kept if name in old}
    if separation := old.get("separation"):
        del separation["pivots"], separation["push"]
    numbers |= {"llf": old["log_likelihood"], "llnull": old["null_log_likelihood"]}
    numbers["dispersion"] = old["dispersion"]
    numbers["ungrouped"] = [numbers["nobs"], 0]  # the trials were not counted, so pseudo-R² stays as it was
    if "residual_quartiles" in old:
        numbers["residual_quartiles"] = old["residual_quartiles"]["values"]
    else:
        call["family"]["name"], model["state"] = "categorical", {}
    if method == "firth":
        call["model"] = "firth"
        numbers["penalised_statistics"] = [*old["firth_statistics"]["values"], old["firth_overall"]]
    if theta := old.get("theta"):
        call["family"] |= {"name": "poisson"} if theta["value"] == "Inf" else {"parameter": theta["value"]}
        error = write_number(float(np.linalg.norm(np.array(theta["root"]["values"], dtype=float))))
        call["model"], model["state"]["log_theta_error"] = "negative_binomial", error
    if "sandwich_root" in old:
        rank = old["root"]["shape"][0] - len(old.get("aliasing", {}).get("positions", ()))
        cluster = call["roles"].get("cluster")
        model["covariance"] = {
            "root": old["sandwich_root"],
            "df": "Inf" if old["dispersion"] == 1 else numbers["nobs"] - rank,
            "kind": call["cov_type"].replace("model", "HC1" if call["model"] == "lm" else "HC0"),
            "detail": "",
            "floor": 0,
        } | dict.fromkeys(("unreplicated", "coefficient_df", "quartic"))
        if cluster:
            name = cluster.get("text", "(cluster)")
            model["covariance"]["detail"] = f", clustered by {name} ({old['clusters']} clusters)"
            if cluster["kind"] == "expression" and parse(name).kind != "call":  # it was arithmetic
                cluster["text"] = f"I({name})"
    if search := old.get("search"):
        model["selection"] = search | {
            "searches": [[search["direction"], k.lower() if isinstance(k := search["k"], str) else k]]
        }
        del model["selection"]["direction"], model["selection"]["k"]


def _from_version_1(model: dict[str, Any]) -> None:
    """Version 1 knew each model's fields by name, and completed every short contrast matrix.

    Its polynomial contrasts are written out, and a date whose zone is not listed is read in UTC, as it was.
    """
    call, estimates, old = model["call"], model["estimates"], model.pop("inference")
    variables = model["coding"]["variables"].values()
    for contrast in (*call["contrasts"].values(), *(variable.get("contrast") for variable in variables)):
        if contrast and contrast["scheme"] == "matrix":
            contrast["completed"] = True
    model["state"], method = {"link_given": call["family"].pop("link_given")}, call.pop("method")
    numbers = model["statistics"] = {name: estimates.pop(name) for name in ("deviance", "null_deviance")}
    numbers |= {name: estimates.pop(name)["values"] for name in ("column_means", "baseline")}
    numbers["nobs"] = model["rows"].pop("nobs")
    if old["type"] == "likelihood":
        _from_likelihood(model, old, method)
    else:
        model["state"] |= _elastic_net_state(old)
        estimates["root"] = {"shape": [len(estimates["names"]), 0], "values": []}


def upgrade(model: Any, version: int) -> Any:
    """The parsed `model` of a file of this version, changed in place. The result is checked as any file is."""
    try:
        if version < 2:
            _from_version_1(model)
        if model["call"]["model"] == "elastic_net":  # earlier files penalise every term
            model["state"] = {"unpenalised": [], "aliased": []} | model["state"]
    except (LookupError, TypeError, AttributeError) as error:
        raise Damaged(f"it is no file of version {version} ({error})") from None
    return model
