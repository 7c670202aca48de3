"""The integer graph: lowering, the overflow proof and the reference interpreter."""
