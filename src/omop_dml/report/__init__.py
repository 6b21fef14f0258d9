"""Results as files, pages, plots and terminal tables."""
