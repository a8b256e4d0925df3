"""CUDA: its releases, drivers, libraries and error numbers."""
