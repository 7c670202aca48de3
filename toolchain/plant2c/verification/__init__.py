"""Running an export's C, and comparing it with the reference."""
