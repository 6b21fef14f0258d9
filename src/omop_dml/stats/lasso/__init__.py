"""L1 logistic regression, many cross-validation fits per vector instruction."""
