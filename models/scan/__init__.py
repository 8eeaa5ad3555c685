"""A whole fan-beam scan of a slice."""
