"""Translates ONNX models into Canela's graph."""
