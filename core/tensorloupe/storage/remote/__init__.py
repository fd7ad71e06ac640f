"""Sources behind a network: the Hub, web servers, and what fsspec knows."""
