"""From a site's results to its bundle."""

import pandas as pd

from omop_dml.network.bundle import COLUMNS, MIN_COUNT, Bundle, check_settings
from omop_dml.network.export.estimates import release_estimates
from omop_dml.network.export.masking import Mask, masks_zeros
from omop_dml.network.export.populations import describe_populations
from omop_dml.network.export.subgroups import release_subgroups
from omop_dml.results.rows import TASK
from omop_dml.results.tables import Results, joined
from omop_dml.stats.sample import ARM_NAMES


def make_bundle(
    results: Results,
    site: str,
    *,
    min_count: int = MIN_COUNT,
    exact_counts: bool = False,
    exact_curves: bool = False,
) -> Bundle:
    """The part of the results that may leave a hospital. Every count is rounded to a multiple of
    `min_count`, and small ones are masked.

    With `exact_counts`, counts from `min_count` up are exact, and subtracting them can give small
    ones. With `exact_curves`, masked counts of events can be worked out from the curves.
    """
    site = " ".join(str(site).split())
    check_settings(site, min_count)
    study = results.study
    mask = Mask(int(min_count), None if exact_counts else _secret(results), masks_zeros(study))
    estimates, curves = release_estimates(results, mask, exact_curves)
    parts = describe_populations(results, mask, estimates)
    tables = {name: joined(name, frames, COLUMNS) for name, frames in parts.items()}
    sent = tables["balance"][["analysis", "covariate_id"]].drop_duplicates()
    covariates = results.covariate_ref.merge(sent).sort_values(["analysis", "covariate_id"])
    return Bundle(
        site=site,
        study=study,
        min_count=int(min_count),
        exact_counts=bool(exact_counts),
        exact_curves=bool(exact_curves),
        package_version=results.package_version,
        vocabulary_version=results.vocabulary_version,
        estimates=estimates,
        curves=curves,
        attrition=joined("attrition", [_attrition(results, mask)], COLUMNS),
        covariates=joined("covariates", [covariates], COLUMNS),
        concepts=results.concepts,
        heterogeneity=release_subgroups(results, estimates, mask),
        **tables,
    )


def _attrition(results: Results, mask: Mask) -> pd.DataFrame:
    rows = results.attrition[results.attrition.outcome.isin(results.study.outcomes)]
    counts = rows[[f"{arm}_subjects" for arm in ARM_NAMES]].map(lambda n: mask.persons(n).shown)
    rows = rows.assign(**counts)
    if mask.lowest:
        return rows
    # The other arm's later counts would tell whether a masked arm is empty.
    first_masked = rows.step.where((counts < 0).any(axis=1)).groupby([rows[k] for k in TASK])
    return rows[~(rows.step > first_masked.transform("min"))]


def _secret(results: Results) -> set[int]:
    """The persons exposed. They never leave exactly, and are the same in every export."""
    exposed = results.attrition.query("step == 1")[["target_subjects", "comparator_subjects"]]
    return set(exposed.to_numpy().ravel())
