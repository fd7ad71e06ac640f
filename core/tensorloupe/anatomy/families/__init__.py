"""What is known about families of architectures. It is all data, with its sources."""
