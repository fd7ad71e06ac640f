"""Statistics over steps, as a process keeps and sends them."""
