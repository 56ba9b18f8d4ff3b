"""Stores, saved models and readers of users' files."""
