"""Wang-Mendel fuzzy systems and their cascades. With triangular sets, each system is a lookup table."""
