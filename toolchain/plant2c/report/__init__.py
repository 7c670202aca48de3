"""report.html: one page that says how far to trust a model."""
