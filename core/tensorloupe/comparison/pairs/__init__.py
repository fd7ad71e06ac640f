"""What a comparison is made of: two sides, the matches between them, and their figures."""
