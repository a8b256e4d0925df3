"""Two OpenMP runtimes in one process."""
