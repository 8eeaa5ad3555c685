"""A user's own models, and the checks that hold them to their graphs."""
