"""x86-64 decoders."""
