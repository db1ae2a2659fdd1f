"""Loads a saved model as a fit of its own kind."""

import os
from collections.abc import Mapping
from typing import Any

from glmkit.fitting.model import Model
from glmkit.models.absorbed.model import AbsorbedGlm, AbsorbedLm, AbsorbedTheta
from glmkit.models.beta.model import BetaBinomialModel, BetaModel
from glmkit.models.clogit.fit import ClogitFit
from glmkit.models.clogit.model import Clogit
from glmkit.models.counts.model import TruncatedPoissonModel, TruncatedThetaModel, VaryingTheta
from glmkit.models.elastic_net.fit import ElasticNetFit
from glmkit.models.elastic_net.model import ElasticNetModel
from glmkit.models.firth.model import Firth
from glmkit.models.gee.fit import GeeFit
from glmkit.models.gee.model import Gee
from glmkit.models.glm.fit import GlmFit
from glmkit.models.glm.model import Glm
from glmkit.models.glmer.fit import GlmerFit
from glmkit.models.glmer.model import Glmer
from glmkit.models.lm.fit import LmFit
from glmkit.models.lm.model import Lm
from glmkit.models.lmer.fit import LmerFit
from glmkit.models.lmer.model import Lmer
from glmkit.models.multinomial.fit import MultinomialFit
from glmkit.models.multinomial.model import Multinomial
from glmkit.models.negative_binomial.model import EstimatedTheta
from glmkit.models.ordinal.fit import OrdinalFit
from glmkit.models.ordinal.model import Ordinal, PartialOdds
from glmkit.models.tweedie.model import EstimatedPower
from glmkit.models.zeros.fit import HurdleFit, ZeroInflatedFit
from glmkit.models.zeros.model import HurdleModel, ZeroInflated
from glmkit.results.fit import Fit
from glmkit.results.pooled import PooledFit

# Each built-in model, with the class of its fits.
BUILT_IN: dict[type[Model], type[Fit]] = {
    **dict.fromkeys((Glm, Firth, EstimatedTheta, AbsorbedGlm, AbsorbedTheta), GlmFit),
    **dict.fromkeys((Lm, AbsorbedLm), LmFit),
    **dict.fromkeys((BetaModel, BetaBinomialModel, EstimatedPower), GlmFit),
    **dict.fromkeys((TruncatedPoissonModel, TruncatedThetaModel, VaryingTheta), GlmFit),
    ZeroInflated: ZeroInflatedFit,
    HurdleModel: HurdleFit,
    Clogit: ClogitFit,
    Gee: GeeFit,
    Lmer: LmerFit,
    Glmer: GlmerFit,
    Multinomial: MultinomialFit,
    **dict.fromkeys((Ordinal, PartialOdds), OrdinalFit),
    ElasticNetModel: ElasticNetFit,
}


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Any:
    """Read a model that `save` wrote. No code is run from the file, whatever it holds.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        By name, any functions of your own that the formula calls, and any family, link or model class of your own.

    Returns
    -------
    fit
        Of the kind that was saved. It prints and predicts as the original did; a verb that needs
        the rows raises `NotAvailableError`, and ``update(data=...)`` fits it again.

    Raises
    ------
    ModelFileError
        If the file is missing, damaged, of another kind or from a newer release.

    Examples
    --------
    >>> import glmkit as gk
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gk.lm("mpg ~ wt", gk.datasets.load("mtcars")).save(f"{folder}/model.json")
    ...     loaded = gk.load(f"{folder}/model.json")
    >>> loaded.predict({"wt": [3.0]}).round(2).tolist()
    [21.25]
    """
    from glmkit.storage import file

    record = file.load(path, functions, BUILT_IN)
    kind = BUILT_IN.get(type(record.model), Fit)
    return PooledFit(record, kind) if record.members else kind(record)
