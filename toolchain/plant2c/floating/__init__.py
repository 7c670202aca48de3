"""The float32 graph: its lowering from the real graph, and its interpreter."""
