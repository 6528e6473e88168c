"""`canela.jit`: finds or compiles the program for each call, or else leaves the call to Python."""
