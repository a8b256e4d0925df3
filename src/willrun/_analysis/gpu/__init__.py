"""Which GPU code a package has, and what it opens when it first uses the GPU."""
