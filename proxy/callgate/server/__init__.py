"""The two listeners: their routes, their wiring, and their start and stop."""
