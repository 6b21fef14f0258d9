"""From the sites' bundles to pooled estimates and their report."""
