"""Posteriors of lumpy backgrounds, by a compiled trans-dimensional chain."""
