"""An NVIDIA driver that is too old, broken or absent."""
