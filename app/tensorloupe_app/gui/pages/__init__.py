"""What a tab shows: a session, and the panels that suit it."""
