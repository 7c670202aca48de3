"""Predictive control: its design, what the C is configured with, and its Python twin."""
