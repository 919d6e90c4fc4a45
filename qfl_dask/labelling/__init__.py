"""What to label next, and the files and the page to label it in."""
