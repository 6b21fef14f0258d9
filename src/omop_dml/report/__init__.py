"""Results as files and as terminal tables."""
