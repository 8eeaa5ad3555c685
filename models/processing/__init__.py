"""What is done to the data after the noise: reconstructions, filters and a user's functions."""
