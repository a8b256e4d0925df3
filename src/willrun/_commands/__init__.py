"""One short recipe for each command, with fleets and project settings."""
