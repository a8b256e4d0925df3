"""The platform family of causes."""
