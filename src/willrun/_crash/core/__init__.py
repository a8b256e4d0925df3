"""Linux core files: opening them, reading their memory, and finding the death that they record."""
