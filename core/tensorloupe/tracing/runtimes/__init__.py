"""Running a stored model in its own runtime, in a child process, to record a trace of it."""
