"""The gpu family of causes."""
