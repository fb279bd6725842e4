"""The wire formats. Each API checks its requests, and translates between its wire and calls. No I/O."""
