"""Covariate matrices and vectors: checking them, tidying them, and the solvers' copy."""
