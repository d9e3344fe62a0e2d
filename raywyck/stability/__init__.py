"""References, the hull, uniqueness and novelty."""
