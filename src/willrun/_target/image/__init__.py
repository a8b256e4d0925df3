"""Container images as targets."""
