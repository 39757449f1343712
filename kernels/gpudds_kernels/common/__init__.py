"""Scalar functions that compile for the CPU and for CUDA, and also run as plain Python."""
