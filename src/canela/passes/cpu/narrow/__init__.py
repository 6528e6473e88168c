"""Products and convolutions whose operands were widened, computed from the narrow data instead."""
