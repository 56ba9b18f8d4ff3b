"""Losses, penalties, the CP loop, range finding and HOOI."""
