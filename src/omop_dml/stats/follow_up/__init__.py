"""Incomplete follow-up: censoring, dropout, missing values and cumulative incidence."""
