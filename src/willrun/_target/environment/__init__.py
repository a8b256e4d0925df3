"""Installed Python environments as targets."""
