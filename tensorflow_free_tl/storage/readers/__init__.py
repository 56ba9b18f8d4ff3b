"""Readers that present users' files as lazy datasets, ready to be written to a store."""
