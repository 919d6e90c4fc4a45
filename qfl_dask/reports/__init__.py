"""What qfl shows people: summaries and pictures."""
