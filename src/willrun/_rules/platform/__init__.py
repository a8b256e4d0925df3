"""Files that are built for another processor, operating system, C library or Python."""
