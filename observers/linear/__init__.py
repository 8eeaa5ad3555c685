"""Linear observers, their channels, and the moments that they work from."""
