"""A CUDA toolkit that does not suit the card or the host compiler."""
