"""GPUs: their names, PCI ids and limits. docs/gpu-tables.md describes the tables."""
