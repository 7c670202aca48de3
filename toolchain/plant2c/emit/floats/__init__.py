"""The float32 graph as C."""
