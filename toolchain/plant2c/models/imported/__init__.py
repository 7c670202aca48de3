"""The forms of models that were imported, and not fitted."""
