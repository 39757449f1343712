"""Tuned loops for one CPU core. They release the GIL and start no threads."""
