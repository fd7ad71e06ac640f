"""The viewer's side: from the rows of a process or a recording to a history."""
