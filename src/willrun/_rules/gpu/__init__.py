"""GPU code that does not suit the card."""
