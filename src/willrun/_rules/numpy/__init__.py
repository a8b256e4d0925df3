"""The numpy family of causes."""
