"""The native runtime, which needs only the C library. It is translated, and never run as Python."""
