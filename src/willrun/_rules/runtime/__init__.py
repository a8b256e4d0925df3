"""Failures that are no compatibility problem, or are not known to be one."""
