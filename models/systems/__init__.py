"""How an object is imaged: stages, noise laws and the systems made of them."""
