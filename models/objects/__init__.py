"""What is imaged: populations of vectors and of images."""
