"""Judges facts, with one folder for each family of causes.

In a family, `from_files.py`, `from_log.py` and `from_crash.py` turn their source into faults. The rule, which is pure,
turns a fault from any source into a finding, and `advice.py` holds its fixes where they are many.
"""
