"""The user's own equations: their language, their graph, and the fit of their unknowns."""
