"""A small typed subset of Python that translates to LLVM IR, since users have no C compiler."""
