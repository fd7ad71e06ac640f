"""The panels that only a process or its recording has."""
