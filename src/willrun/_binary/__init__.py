"""Reads what native files need: their container formats, their instructions and their GPU code."""
