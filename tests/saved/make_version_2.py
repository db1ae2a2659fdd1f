"""Writes v2-*.json, and what each fit gave when it was saved. Run it with a glmkit that saves version 2."""

import json
import warnings
from pathlib import Path

import numpy as np

import glmkit as gk


def fits():
    schools, ohio = gk.datasets.load("apistrat"), gk.datasets.load("ohio")
    design = {"weights": "pw", "strata": "stype", "fpc": "fpc", "subset": "meals > 10"}
    visits = {"cluster": "id", "time": "age", "correlation": "unstructured"}
    return {
        "survey": gk.glm("sch.wide ~ ns(ell, 2) + stype", schools, "binomial", **design).step(),
        "cr2": gk.lm("api00 ~ meals + I(dnum == 401)", schools, cluster="dnum", subset="dnum %% 4 == 1"),
        "two-way": gk.glm("enroll ~ meals", schools, "negative_binomial", cluster="dnum + mobility"),
        "firth": gk.glm("sch.wide ~ ell", schools, "binomial", method="firth"),
        "multinomial": gk.multinomial("stype ~ meals", schools, class_weight="balanced"),
        "ordinal": gk.ordinal("ordered(stype, levels = c('E', 'M', 'H')) ~ enroll", schools),
        "lasso": gk.elastic_net("api00 ~ ell + meals", schools, cluster="dnum", seed=1),
        "gee": gk.gee("resp ~ age + smoke", ohio, "binomial", **visits),
    }


def numbers(name, fit):
    rows = gk.datasets.load("ohio" if name == "gee" else "apistrat").head(4)
    parts = [fit.predict(rows), fit.tidy().select_dtypes("number")]
    if name in ("survey", "cr2", "gee"):
        parts += [fit.predict(rows, interval="confidence"), fit.test_df]
    return np.concatenate([np.ravel(part) for part in parts])


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    here, expected = Path(__file__).parent, {}
    for name, fit in fits().items():
        fit.save(here / f"v2-{name}.json")
        expected[name] = [None if np.isnan(value) else value for value in numbers(name, fit)]
    (here / "version-2-expected.json").write_text(json.dumps(expected) + "\n")
