"""Running methods on a sample: overall, by subgroup and by modifiers, over repeated splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from omop_dml.stats.diagnostics.sensitivity import with_sensitivity
from omop_dml.stats.effect import Estimate, NotEstimable, Status
from omop_dml.stats.estimands import DIFFERENCES, INTERCEPT, Among, Estimand
from omop_dml.stats.estimators.heterogeneity import higher, linear_effect
from omop_dml.stats.methods import Method
from omop_dml.stats.nuisance.cross_fitting import Fitter
from omop_dml.stats.nuisance.models import Models
from omop_dml.stats.sample import Sample
from omop_dml.stats.threads import Map

Estimates = dict[str, list[Estimate]]  # by method


@dataclass(frozen=True)
class MethodSet:
    """A method's estimates always come in the same order, whether or not they fail: each of its
    estimands overall, then for each subgroup, then the terms of the linear effect.
    """

    methods: Mapping[str, Method]
    subgroups: Mapping[str, np.ndarray] = field(default_factory=dict)
    modifiers: Mapping[str, np.ndarray] = field(default_factory=dict)

    def run(self, sample: Sample, fitters: Sequence[Fitter], apply: Map = map) -> Estimates:
        """One fitter for each repeat of the cross-fitting."""
        try:
            sample.require_outcomes()
        except NotEstimable as reason:
            return self.failed(reason, sample.binary)
        between, within = (apply, map) if len(fitters) > 1 else (map, apply)
        repeats = list(between(partial(self._run_once, sample, apply=within), fitters))
        return {
            name: self._with_sensitivity(
                sample, method, list(map(_median, *(found[name] for found in repeats)))
            )
            for name, method in self.methods.items()
        }

    def failed(self, reason: NotEstimable, binary: bool) -> Estimates:
        return {
            name: [e for group in self._groups for e in _failed(method, reason, binary, group)]
            + self._failed_terms(method, reason, binary)
            for name, method in self.methods.items()
        }

    @property
    def _groups(self) -> list[str]:
        return ["", *self.subgroups]

    def _among(self, sample: Sample, group: str) -> Sample:
        """Dropout may differ by subgroup, and would then look like an effect that does."""
        if not group:
            return sample
        return sample.stratified(self.subgroups[group]).among(self.subgroups[group])

    def _run_once(self, sample: Sample, fitter: Fitter, apply: Map) -> Estimates:
        sample = replace(sample, comparison=fitter.comparison)  # with this learner's columns
        models = Models(fitter, sample)
        usable = [m for m in self.methods.values() if sample.binary or m.takes_values]
        models.fit([nuisance for method in usable for nuisance in method.needs], apply)
        by_method = {}
        for method in dict.fromkeys(self.methods.values()):
            found = [
                estimate
                for group in self._groups
                for estimate in _score(method, self._among(sample, group), models, group)
            ]
            by_method[method] = found + self._terms(method, found, sample, models)
        return {name: by_method[method] for name, method in self.methods.items()}

    def _terms(
        self, method: Method, found: list[Estimate], sample: Sample, models: Models
    ) -> list[Estimate]:
        if not (self.modifiers and method.takes_modifiers):
            return []
        if sample.weigh_within:
            sides = [higher(values) for values in self.modifiers.values()]
            sample = sample.stratified(np.unique(sides, axis=1, return_inverse=True)[1])
            found = _score(method, sample, models, "")
        overall = next(e for e in found if e.effect.estimand in DIFFERENCES)
        try:
            if not overall.effect.ok:
                raise NotEstimable(Status(overall.effect.status), overall.effect.detail)
            return linear_effect(sample, overall, self.modifiers)
        except NotEstimable as reason:
            return self._failed_terms(method, reason, sample.binary)

    def _failed_terms(self, method: Method, reason: NotEstimable, binary: bool) -> list[Estimate]:
        if not (self.modifiers and method.takes_modifiers):
            return []
        effect = reason.effect(Estimand.RISK_DIFFERENCE if binary else Estimand.MEAN_DIFFERENCE)
        effect = replace(effect, population=method.among.value)
        return [Estimate(effect, term=term) for term in (INTERCEPT, *self.modifiers)]

    def _with_sensitivity(
        self, sample: Sample, method: Method, found: list[Estimate]
    ) -> list[Estimate]:
        if method.among is Among.COMPLIERS:  # an instrument does not assume that X is enough
            return found
        count = len(method.estimands(sample.binary))
        for k, group in enumerate(self._groups):
            own = slice(k * count, (k + 1) * count)
            if found[own.start].effect.ok:
                found[own] = with_sensitivity(self._among(sample, group), found[own])
        return found


def _score(method: Method, sample: Sample, models: Models, group: str) -> list[Estimate]:
    try:
        if not (sample.binary or method.takes_values):
            detail = "an odds or hazard ratio needs an event; use partially_linear or aipw"
            raise NotEstimable(Status.NOT_APPLICABLE, detail)
        sample.require_outcomes(is_part=bool(group))
        found = method.score(sample, models)
    except NotEstimable as reason:
        return _failed(method, reason, sample.binary, group)
    fields: dict[str, object] = {
        "treatment_fit" if nuisance.of_treatment else "outcome_fit": models[nuisance].explained
        for nuisance in method.needs
    }
    if found[0].effect.population == Among.EVERYONE:
        fields["population"] = method.among.value
    slopes = next((models[n].coefficients for n in method.needs if not n.of_treatment), None)
    return [replace(e.changed(**fields), subgroup=group, risk_factors=slopes) for e in found]


def _failed(method: Method, reason: NotEstimable, binary: bool, group: str) -> list[Estimate]:
    return [
        Estimate(reason.effect(estimand), subgroup=group).changed(population=method.among.value)
        for estimand in method.estimands(binary)
    ]


def _median(*repeats: Estimate) -> Estimate:
    """The median over splits, with an error that includes their spread (Chernozhukov et al. 2018).

    Most of them must have given an estimate. All else is taken from the one nearest the median.
    """
    given = [estimate for estimate in repeats if estimate.effect.ok]
    if 2 * len(given) <= len(repeats):
        return next(estimate for estimate in repeats if not estimate.effect.ok)
    if len(repeats) == 1:
        return repeats[0]
    values, errors = np.array([(e.effect.estimate, e.effect.se) for e in given]).T
    median = float(np.median(values))
    se = float(np.sqrt(np.median(errors**2 + (values - median) ** 2)))
    nearest = given[np.abs(values - median).argmin()]
    return replace(nearest, effect=nearest.effect.at(median, se))
