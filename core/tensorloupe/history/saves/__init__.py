"""Finding a run's checkpoints, and the step of each."""
