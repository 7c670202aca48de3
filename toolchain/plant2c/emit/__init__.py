"""C text and the export folder."""
