"""PyMC graphs in JAX, and numerics on batches of small problems."""
