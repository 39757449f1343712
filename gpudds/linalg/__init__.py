"""Covariance, principal components and matrix factorisations."""

from gpudds.linalg.factorisations import lstsq, qr, randomized_svd, svd

__all__ = ["lstsq", "qr", "randomized_svd", "svd"]
