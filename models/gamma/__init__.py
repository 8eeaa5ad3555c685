"""Gamma cameras: collimators, and planar and SPECT imaging through them."""
