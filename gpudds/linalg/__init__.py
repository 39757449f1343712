"""Covariance and principal components."""
