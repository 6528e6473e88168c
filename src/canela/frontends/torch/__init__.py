"""The `torch.compile` back end: graphs of ATen operators, from AOTAutograd, to Canela's."""
