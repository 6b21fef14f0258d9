"""Running the queries: concept sets, cohorts, populations and covariates."""
