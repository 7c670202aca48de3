"""The real graph: one time step of a model, its simulation and its derivatives."""
