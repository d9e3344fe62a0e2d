"""Discover new, stable inorganic crystals."""
