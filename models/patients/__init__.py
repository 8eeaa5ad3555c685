"""From patients' images or tables to a fitted population."""
