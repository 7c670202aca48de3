"""The parts of an export (a model, a learner, a controller), and the folder that holds them."""
