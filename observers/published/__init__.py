"""Observers as their papers state them, for comparison."""
