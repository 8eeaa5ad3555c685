"""Observers of whole scans, which give d′ for each patient and place."""
