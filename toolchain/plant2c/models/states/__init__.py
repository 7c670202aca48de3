"""Linear state space with lookup tables."""
