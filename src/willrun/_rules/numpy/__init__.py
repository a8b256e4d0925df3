"""Packages that were built for another NumPy."""
