"""Python packages and modules that are absent, or do not fit each other."""
