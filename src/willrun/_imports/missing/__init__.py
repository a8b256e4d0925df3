"""Which modules and names an import surely misses. Where that cannot be settled, these files say nothing."""
