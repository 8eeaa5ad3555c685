"""ROC statistics. Only `cramer_rao` imports PyMC."""
