"""What qfl shows people: summaries, pictures and pages."""
