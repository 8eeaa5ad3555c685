"""Study files, result files, and the readers of what a study names."""
