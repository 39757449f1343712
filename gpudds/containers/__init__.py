"""Distributed containers, and the conversion of what users pass into them."""
