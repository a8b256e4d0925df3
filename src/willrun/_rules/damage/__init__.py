"""The damage family of causes."""
