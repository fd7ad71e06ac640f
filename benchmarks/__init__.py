"""Our speed and memory against peers in the same run. `python -m benchmarks` prints them."""
