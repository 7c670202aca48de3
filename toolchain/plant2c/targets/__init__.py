"""Compilers, the host loader and the emulated cores."""
