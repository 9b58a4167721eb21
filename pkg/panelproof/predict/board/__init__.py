"""A comparison's scores, and all that is read from them."""
