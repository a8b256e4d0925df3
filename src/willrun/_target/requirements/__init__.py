"""Requirements and lock files as targets."""
