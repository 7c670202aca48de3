"""The Jacobian of a step for an export, in integers and in float32: its programs and their references."""
