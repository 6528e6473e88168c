"""Runs a traced graph over the chunks of Dask arrays. Only a call with such an array imports it."""
