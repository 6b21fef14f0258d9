"""Results as pages, plots and terminal tables."""
