"""Running and checking a whole study."""
