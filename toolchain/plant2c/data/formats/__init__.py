"""Each kind of file, read as a table of columns."""
