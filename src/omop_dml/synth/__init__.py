"""A synthetic hospital with known effects. Every record in it is invented."""
