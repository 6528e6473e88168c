"""A compiled program as a header and an object file, for hosts without Python."""
