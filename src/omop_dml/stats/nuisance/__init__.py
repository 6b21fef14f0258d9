"""The models of treatment and outcome that the estimators build on."""
