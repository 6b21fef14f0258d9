"""From a study to its tasks, arranged so that what they share is worked out once."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from omop_dml.extract.blocks import Block
from omop_dml.extract.combinations import StudyDrugs
from omop_dml.extract.covariate_matrix import SetAside, covariate_matrix, taken_for_treatment
from omop_dml.extract.history import History
from omop_dml.extract.study_data import StudyData
from omop_dml.extract.study_population import StudyPopulation
from omop_dml.spec.analysis import ExposureGroup
from omop_dml.spec.base import first_few
from omop_dml.spec.covariates import CovariateSettings
from omop_dml.stats.nuisance.memo import content_key
from omop_dml.stats.threads import Map

MAX_NAMED = 5
JOBS_PER_WORKER = 8  # with so many, few workers stand idle at the end of a wave


@dataclass(frozen=True, eq=False)
class Batch:
    """The analyses of one group of exposures that have the same persons and covariates.

    They share the matrix, the propensity scores, and any other model that comes out the same.
    """

    group: ExposureGroup
    analyses: tuple[str, ...]

    def population(self, data: StudyData, analysis: str | None = None) -> StudyPopulation:
        settings = data.study.analysis(analysis or self.analyses[0])
        return StudyPopulation(data.cohorts, settings, self.group)

    def covariates(self, data: StudyData, apply: Map = map, without: str | None = None) -> Block:
        """For all the group's new users. `without` is an outcome whose concepts stay out too."""
        history, settings, barred, study_drugs = self._sources(data)
        if without is not None:
            barred.update(data.exclusions.outcomes[without].tolist())
        return covariate_matrix(history, settings, barred, apply, study_drugs)

    def set_aside(self, data: StudyData) -> SetAside:
        return taken_for_treatment(*self._sources(data))

    def notes(self, data: StudyData) -> Iterator[str]:
        if names := self.set_aside(data).names:
            listed = first_few(list(map(repr, names)), MAX_NAMED)
            yield self.group.says(
                f"Nearly all new users of one drug, unlike those of another, have {listed} on "
                "record on or just before the index day. That was taken for part of the treatment, "
                "and counts for no recency, frequency or visit. If it is a reason for choosing the "
                "drug, narrow the population."
            )

    def _sources(self, data: StudyData) -> tuple[History, CovariateSettings, set[int], StudyDrugs]:
        population = self.population(data)
        settings = population.analysis.covariates
        history = data.history.of_rows(data.history_row[population.starts], settings)
        study_drugs = StudyDrugs(
            np.concatenate([data.exclusions.exposures[name] for name in self.group.exposures]),
            list(map(population.is_on, self.group.exposures)),
            data.exclusions.listed_for(population.analysis, self.group),
        )
        return history, settings, data.exclusions.of(population.analysis, self.group), study_drugs


def batches(data: StudyData) -> list[Batch]:
    found, analyses = [], data.study.every_analysis
    for group in data.study.groups:
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, analysis in analyses.items():
            population = StudyPopulation(data.cohorts, analysis, group)
            persons = [population.starts, *(arms.rows for arms in population.comparisons())]
            alike[*map(content_key, persons), analysis.covariates.resolved()].append(name)
        found += [Batch(group, tuple(names)) for names in alike.values()]
    return found


def waves(planned: list[Batch], n_outcomes: int, workers: int) -> Iterator[list[Batch]]:
    """Each batch holds a matrix, so no more run together than it takes to keep the workers busy."""
    wave: list[Batch] = []
    for batch in planned:
        wave.append(batch)
        n_pairs = sum(len(one.group.comparisons) for one in wave)
        if n_pairs >= workers or n_pairs * n_outcomes >= JOBS_PER_WORKER * workers:
            yield wave
            wave = []
    if wave:
        yield wave
