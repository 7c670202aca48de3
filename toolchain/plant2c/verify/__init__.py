"""Bit-for-bit checks of an export folder against the reference interpreter."""
