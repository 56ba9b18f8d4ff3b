"""Feature tensors from images."""
