"""The estimators as scikit-learn-style classes, for data that are already arrays."""
