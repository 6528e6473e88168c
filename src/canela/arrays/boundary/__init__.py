"""Where the caller's arrays enter a program, and where its results leave it."""
