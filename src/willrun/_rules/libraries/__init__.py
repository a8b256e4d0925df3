"""The libraries family of causes."""
