"""The cpu family of causes."""
