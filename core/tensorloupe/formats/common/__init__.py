"""What the readers share: their result, their folder, their limits and their sentences."""
