"""Figures of fitted models and their errors."""
