"""Calls of other packages' functions, which were listed before any of them was tried."""
