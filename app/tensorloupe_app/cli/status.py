"""The exit statuses, which follow diff(1)."""

OK = 0
FOUND = 1
"""A difference, or a critical finding."""
TROUBLE = 2
INTERRUPTED = 130
CLOSED_PIPE = 141
"""As for a process that SIGPIPE ends."""
