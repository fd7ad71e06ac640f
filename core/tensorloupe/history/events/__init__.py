"""The rules about a run, and the story that their events make."""
