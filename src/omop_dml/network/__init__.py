"""Network studies: one file out, one masked bundle back from each site, and their pooling."""
