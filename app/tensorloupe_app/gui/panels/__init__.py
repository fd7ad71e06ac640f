"""The parts of a page. Each watches the session, asks the worker, and fills its widgets."""
