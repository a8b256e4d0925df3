"""Decoding AArch64 code."""
