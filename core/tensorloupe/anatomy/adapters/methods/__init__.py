"""The methods of adapting a weight. Each is a module, and a line in `table`."""
