"""The lasso, with many cross-validation fits per vector instruction."""
