"""Evidence under Gaussian-mixture priors."""
