"""Covariate settings."""

from omop_dml.spec.base import OneOrMore, Spec
from omop_dml.spec.concepts import DOMAINS, ConceptId, Domain


class CovariateSettings(Spec):
    domains: OneOrMore[Domain] = DOMAINS
    exclude: OneOrMore[ConceptId] = ()  # with their descendants, before any roll-up
