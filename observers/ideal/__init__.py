"""Observers that give true likelihood ratios, and their estimators."""
