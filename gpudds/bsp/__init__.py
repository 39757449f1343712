"""Supersteps: local work, an exchange and a barrier."""
