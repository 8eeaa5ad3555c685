"""How well a lesion shows in a whole scan, with the texture integrated out."""
