"""Numerical work: arrays in, arrays out."""
