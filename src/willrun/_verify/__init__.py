"""Real imports, and how they confirm or withdraw findings."""
