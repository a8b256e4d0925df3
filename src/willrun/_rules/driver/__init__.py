"""The driver family of causes."""
