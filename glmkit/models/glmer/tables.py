"""What a generalised linear mixed model prints, as lme4 does."""

import math
from typing import TYPE_CHECKING, Any, cast

from glmkit.models.mixed.tables import MixedPrintout
from glmkit.report.numbers import format_number

if TYPE_CHECKING:
    from glmkit.models.glmer.model import Glmer


class GlmerPrintout(MixedPrintout):
    @property
    def points(self) -> int:
        return cast("Glmer", self.model).points

    def title(self, summary: bool) -> list[str]:
        method = "(Laplace\n  Approximation)"
        if self.points > 1:
            method = f"(Adaptive\n  Gauss-Hermite Quadrature, nAGQ = {self.points})"
        family = f" Family: {self.model.distribution}  ( {self.record.family.link.name} )"
        return [f"Generalized linear mixed model fit by maximum likelihood {method}", family]

    def dispersion_lines(self) -> list[str]:
        if cast("Glmer", self.model).estimates_theta:
            return [f"Theta of the negative binomial: {format_number(self.model.theta or 0, 4)}"]
        if self.record.family.fixed_dispersion:
            return []
        return [f"Dispersion estimate for Gamma family (sigma^2): {format_number(self.record.dispersion, 4)}"]

    def description(self) -> str:
        method = "Laplace" if self.points == 1 else f"{self.points} points of quadrature"
        return f"{self.model.distribution} ({self.record.family.link.name}) mixed ({method})"

    def glance(self) -> dict[str, Any]:
        theta = self.model.theta
        own = {} if self.record.family.fixed_dispersion else {"sigma": math.sqrt(self.record.dispersion)}
        return own | super().glance() | ({} if theta is None else {"theta": theta})
