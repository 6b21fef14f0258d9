"""L1 regression with a logistic, squared or Poisson-type loss, many cross-validation fits per vector instruction."""
