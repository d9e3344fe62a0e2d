"""Building starts and relaxing them on the asymmetric unit."""
