"""Checks that a model describes the real objects or data that it is used on."""
