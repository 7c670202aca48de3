"""Logs, records, signals and metrics."""
