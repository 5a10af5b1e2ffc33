"""The best fit, as users see it."""

from collections.abc import Iterator, Mapping

import numpy as np

from slopewise import excerpt, text
from slopewise.caveats import describe_equivalents
from slopewise.display import Card, Displayed
from slopewise.inference.search.optimum import Optimum
from slopewise.models import Nonlinear, Priors
from slopewise.models.numerics import Array, Floats
from slopewise.naming import place_of
from slopewise.own_model import OwnModel
from slopewise.relation import Relation

REJECTED_BELOW = 0.01
SUSPICIOUS_ABOVE = 0.999
# Rounding to an error that is this many times the value would hide where the optimizer stopped.
UNCONSTRAINED_RATIO = 1e4


class BestFit(Mapping[str, Array], Displayed):
    """The optimum, as a mapping from each parameter's name to its value: a float, or an array for a vector.

    Attributes:
        cov: The inverse Hessian, in the order of `names`. NaN where a bound makes it no error bar.
        chi2, dof, p_value: The goodness of fit. A fitted scatter is included in the errors, and a
            coefficient that a Gaussian prior or a bound fixes costs no degree of freedom.
    """

    def __init__(self, model: Relation | OwnModel, optimum: Optimum) -> None:
        self.model, self._optimum = model, optimum
        self.names: tuple[str, ...] = model.names
        self.cov: Floats = optimum.cov
        self.chi2: float = optimum.chi2
        self.dof: int = optimum.dof
        self.p_value: float = optimum.p_value

    def __getitem__(self, name: str) -> Array:
        value = self._optimum.values[place_of(name, self.model.layout)]
        return self.model.layout.shaped(name, value.copy()) if value.ndim else float(value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.layout.places)

    def __len__(self) -> int:
        return len(self.model.layout.places)

    @property
    def goodness_of_fit(self) -> str:
        """χ² in words, with advice where it rejects the stated errors."""
        if np.isnan(self.chi2):
            return "This model is not fitted by least squares, so there is no chi-squared."
        if not self.dof:
            return "No degrees of freedom are left to test the fit."
        chi2 = f"{self.chi2:.1f}" if self.chi2 < 1e7 else f"{self.chi2:.3g}"
        ignored = text.listed(list(self.model.ignored_priors))
        subject = f"Best fit, ignoring the shape of the prior on the {ignored}" if ignored else "Best fit"
        found = f"{subject}: chi-squared = {chi2} for {self.dof:,} degree{'s' * (self.dof > 1)} of freedom"
        effects = self.model.effects
        if effects is not None and (effects.outliers or effects.sides is not None):
            return f"{found}. With {'outliers' if effects.outliers else 'limits'}, this is no test of the model."
        model = self.model
        if isinstance(model, OwnModel):
            if model.residuals is not None and not model.residuals.has_fixed_sd:
                return f"{found}. An sd was fitted to the same residuals, so this is no test of the model."
        elif "scatter" in self and not self._optimum.on_bound[self.names.index("scatter")]:
            return f"{found}. The scatter was fitted to the same residuals, so this is no test of the model."
        found += " (p < 1e-300)." if self.p_value < 1e-300 else f" (p = {self.p_value:.2g})."
        if self.p_value > SUSPICIOUS_ABOVE:
            return f"{found} The points lie closer to the {self.model.noun} than the errors allow: are they too large?"
        if self.p_value >= REJECTED_BELOW:
            return found
        if isinstance(model, OwnModel):
            return f"{found} The stated sds can't explain the residuals."
        advice = "" if "scatter" in self else " Try scatter=True, which fits the excess."
        if self._optimum.on_bound.any() or any(prior.gaussian for prior in model.priors.coefficients):
            advice += " A bound or a prior may be at odds with the data."
        return f"{found} The stated errors can't explain the residuals, and have not been rescaled.{advice}"

    def _card(self) -> Card:
        rows = [["", "best fit", ""]]
        for name in (shown := excerpt.first_and_last(self.names)):
            variance, held = self.cov[(k := self.names.index(name)), k], self._optimum.on_bound[k]
            value = text.plus_minus(self[name], variance**0.5) if variance > 0 else f"{self[name]:.6g}"
            if variance > (UNCONSTRAINED_RATIO * self[name]) ** 2 > 0 and isinstance(self.model, Nonlinear):
                value = f"{self[name]:.4g} ± {variance**0.5:.2g}"
            rows.append([self.model.label(name), value, "on its bound" if held else ""])
        notes = [*excerpt.omission(shown, self.names, "{}", "dict(best) has them all."), self.goodness_of_fit]
        if self._optimum.on_bound.any():
            notes.append("At a bound the curvature gives no error bar. Use sw.fit for intervals.")
        if (findings := self._optimum.findings).peaks > 1:
            notes.append(f"There are {findings.peaks} optima that fit about as well. Use sw.fit to weigh them.")
        notes += describe_equivalents(findings)
        priors = self.model.priors if isinstance(self.model, Relation) else Priors(())
        if priors.tethers is not None:
            notes.append("Some columns are collinear, so other values may fit as well, and there are no error bars.")
        if (prior := priors.scatter) is not None and prior.density is not None:
            notes.append("The optimum uses only the range of the prior on the scatter, not its shape.")
        warning = "NOT AN OPTIMUM. The search stopped before it reached a peak. Use sw.fit."
        return Card(
            self.model.heading, rows, [*self.model.provenance.notes, *notes], warning * (not self._optimum.is_reached)
        )
