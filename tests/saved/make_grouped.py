"""Writes grouped-*.json, and what each fit gave when it was saved. The files must keep opening: do not run it again."""

import json
from pathlib import Path

import numpy as np

import glmkit as gk

DATA = {
    "lmer": "sleepstudy",
    "glmer": "cbpp",
    "absorbed": "sleepstudy",
    "clogit": "infert",
    "subsets": "birthwt",
}


def fits():
    data = {name: gk.datasets.load(own) for name, own in DATA.items()}
    return {
        "lmer": gk.lmer("Reaction ~ Days + (Days | Subject)", data["lmer"]),
        "glmer": gk.glmer(
            "cbind(incidence, size - incidence) ~ period + (1 | herd)", data["glmer"], "binomial"
        ),
        "absorbed": gk.glm(
            "Reaction ~ Days | Subject", data["absorbed"], "gamma", link="log", cluster="Subject"
        ),
        "clogit": gk.clogit("case ~ induced + strata(stratum)", data["clogit"]),
        "subsets": gk.glm("low ~ age + lwt + smoke", data["subsets"], "binomial").all_subsets().best,
    }


def numbers(name, fit):
    parts = [fit.predict(gk.datasets.load(DATA[name]))[::40], fit.tidy().select_dtypes("number"), fit.llf]
    return np.concatenate([np.ravel(part) for part in parts])


if __name__ == "__main__":
    here, expected = Path(__file__).parent, {}
    for name, fit in fits().items():
        fit.save(here / f"grouped-{name}.json")
        expected[name] = numbers(name, fit).tolist()
    (here / "expected-grouped.json").write_text(json.dumps(expected) + "\n")
