"""The rules that turn a scan's figures into findings. `all_rules.py` runs them."""
