"""Instructions that the processor lacks."""
