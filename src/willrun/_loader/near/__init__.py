"""Explains a missing symbol by the nearest thing that some library defines."""
