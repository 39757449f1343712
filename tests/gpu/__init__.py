"""Checks of the CUDA path. They use real GPUs where there are any, and pretend ones elsewhere."""
