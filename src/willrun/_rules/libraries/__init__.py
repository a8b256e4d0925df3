"""Libraries and symbols that are missing, or are of another version."""
