"""Observers that are trained on examples."""
