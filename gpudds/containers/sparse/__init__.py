"""Sparse matrices, as CSR row shards."""
