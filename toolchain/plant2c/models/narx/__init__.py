"""Polynomial models: linear ARX, and NARX."""
