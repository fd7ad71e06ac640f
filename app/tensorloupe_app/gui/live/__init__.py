"""The pages of a running process and of its recording."""
