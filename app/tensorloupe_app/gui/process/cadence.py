"""How often a page asks after a process, and how much of its time the page may take."""

BEAT_MS = 500
"""Between two questions for its status, which cost it microseconds and hold up no step."""
RATE_BEATS = 20
"""Its pace is taken over so many answers: steady to read, and yet ten seconds fresh."""

QUIET_SECONDS = 5.0
QUIET_STEPS = 5
"""A process is quiet after both so long and so many of its usual steps without a new one, so
that neither a pause to save nor a slow model is taken for a hang."""

REST_AFTER_READING = 40
"""Times as long as the last reading took, so that a process is read for 2.5 % of the time."""
REST_AFTER_MEASURING = 3
"""Times as long as measuring took, so that the viewer leaves the processor to the training."""
NOTICED_REST_SECONDS = 4
"""A longer rest is told, or the page would seem to hang."""
