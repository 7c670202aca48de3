"""Convolutional networks, complex or real."""
