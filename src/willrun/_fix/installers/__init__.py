"""Changing an environment or a scratch copy of it, and putting it back. It runs installers; it judges nothing."""
