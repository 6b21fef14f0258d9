"""Plasmode simulation: real covariates, invented outcomes, known effects."""
