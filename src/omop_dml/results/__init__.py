"""The tables of a study's results: their columns, verdicts, blinding and storage."""
