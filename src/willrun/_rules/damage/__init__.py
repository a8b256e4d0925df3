"""Installed files that are cut short, gone or overwritten."""
