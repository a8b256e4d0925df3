"""CPUs: their names and their instruction-set extensions."""
