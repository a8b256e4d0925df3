"""Supervises processes and reads core files, to learn how a process died."""
