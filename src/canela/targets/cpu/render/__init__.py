"""Renders loop nests as LLVM IR with explicit vectors."""
