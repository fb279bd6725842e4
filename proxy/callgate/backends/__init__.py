"""The model servers: what each kind does, and the connections to them."""
