"""Evidence for any model, by importance sampling and SMC."""
