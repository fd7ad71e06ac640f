"""The parts of a page. Each watches a session, and sends its own requests."""
