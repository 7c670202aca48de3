"""Whole jobs: evaluate, export and build."""
