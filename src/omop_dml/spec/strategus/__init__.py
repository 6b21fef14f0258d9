"""Strategus's analysis specifications, as the keys of our own models."""
