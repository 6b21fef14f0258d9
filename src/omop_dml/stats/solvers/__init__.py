"""The lasso, and the small logistic, ridge and Cox regressions."""
