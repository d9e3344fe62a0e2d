"""What a person reads: progress and results."""
