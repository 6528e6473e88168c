"""The CPU target: LLVM IR with explicit vectors, and its native runtime."""
