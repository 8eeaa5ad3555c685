"""What is to be found in an object."""
