"""Generalised linear models, as R's `glm` fits them."""
