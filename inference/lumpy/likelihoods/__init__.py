"""The likelihoods that a lumpy chain can run on."""
