"""Each estimator, as a function of a sample and its fitted models. See docs/methods.md."""
