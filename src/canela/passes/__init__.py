"""Every rewrite of a graph. `pipeline.prepare_graph` and each `prepare.py` give their order."""
