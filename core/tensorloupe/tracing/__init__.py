"""Recording what a model computes, call by call."""
