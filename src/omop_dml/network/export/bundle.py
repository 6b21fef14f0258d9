"""From a site's results to its bundle."""

from collections.abc import Iterator

from omop_dml.network.bundle import COLUMNS, MIN_COUNT, Bundle, check_settings
from omop_dml.network.export.estimates import release_estimates
from omop_dml.network.export.masking import Mask
from omop_dml.network.export.populations import describe_populations
from omop_dml.network.export.subgroups import release_subgroups
from omop_dml.results.rows import METHOD
from omop_dml.results.tables import Results, joined
from omop_dml.stats.estimands import Among, Estimand
from omop_dml.stats.sample import ARM_NAMES


def make_bundle(
    results: Results, site: str, *, min_count: int = MIN_COUNT, exact_curves: bool = False
) -> Bundle:
    """The part of the results that may leave a hospital, with counts under `min_count` masked.

    With `exact_curves`, those counts can be worked out from the curves.
    """
    site = " ".join(str(site).split())
    check_settings(site, min_count)
    study = results.study
    attrition = results.attrition[results.attrition.outcome.isin(study.outcomes)]
    masks = _masks(results, int(min_count))
    estimates, curves = release_estimates(results, masks, exact_curves)
    shown = {
        f"{arm}_subjects": [
            masks[drug].persons(n).shown
            for drug, n in zip(attrition[arm], attrition[f"{arm}_subjects"], strict=True)
        ]
        for arm in ARM_NAMES
    }
    parts = describe_populations(results, masks, estimates)
    tables = {name: joined(name, frames, COLUMNS) for name, frames in parts.items()}
    sent = tables["balance"][["analysis", "covariate_id"]].drop_duplicates()
    covariates = results.covariate_ref.merge(sent).sort_values(["analysis", "covariate_id"])
    return Bundle(
        site=site,
        study=study,
        min_count=int(min_count),
        exact_curves=bool(exact_curves),
        package_version=results.package_version,
        vocabulary_version=results.vocabulary_version,
        estimates=estimates,
        curves=curves,
        attrition=joined("attrition", [attrition.assign(**shown)], COLUMNS),
        covariates=joined("covariates", [covariates], COLUMNS),
        concepts=results.concepts,
        heterogeneity=release_subgroups(results, estimates, int(min_count)),
        **tables,
    )


def _masks(results: Results, min_count: int) -> dict[str, Mask]:
    """By exposure. Those of listed pairs may hold the same persons, so they share one."""
    names = list(results.study.exposures)
    if results.study.comparisons:
        return dict.fromkeys(names, Mask(min_count, _persons(results, names)))
    return {name: Mask(min_count, _persons(results, [name])) for name in names}


def _persons(results: Results, drugs: list[str]) -> Iterator[int]:
    """Their counts of persons, beginning with those whom the estimates are about."""
    estimates = results.estimates[results.estimates.population != Among.MATCHED]
    outcomes, steps = estimates[~estimates.negative_control], results.attrition
    few = results.few_events.merge(estimates[METHOD].drop_duplicates())
    measured = outcomes[outcomes.estimand == Estimand.MEAN_DIFFERENCE]
    frames = outcomes, steps[steps.outcome.isin(results.study.outcomes)], few, estimates
    for frame, kind in *((frame, "subjects") for frame in frames), (measured, "outcomes"):
        for arm in ARM_NAMES:
            yield from frame.loc[frame[arm].isin(drugs), f"{arm}_{kind}"]
