"""`callgate demo`: the real proxy, between a small client and a scripted model."""
