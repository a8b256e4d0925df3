"""The public API: its functions, and the values that they return."""
