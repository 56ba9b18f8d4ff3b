"""Unfoldings, mode products, and CP and Tucker values, in any array namespace."""
