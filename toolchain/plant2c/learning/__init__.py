"""Models that keep learning in float32: what the C is configured with, and its Python twin."""
