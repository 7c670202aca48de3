"""Families that blend local linear models by Gaussian rules: TSK, and the evolving observer."""
