"""The openmp family of causes."""
