"""Graph passes that break each primitive into steps that a GPU can run in parallel."""
