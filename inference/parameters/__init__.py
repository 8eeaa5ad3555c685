"""Integrals over one or two uncertain parameters of a task whose images are large."""
