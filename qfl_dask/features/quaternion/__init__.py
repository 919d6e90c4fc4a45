"""Features of whole images, from quaternion words that are learned without labels."""
