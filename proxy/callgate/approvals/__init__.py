"""Calls that wait for a person: where they are kept, who may answer them, and who is told."""
