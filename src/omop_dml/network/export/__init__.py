"""From a site's results to the masked bundle that may leave it."""
