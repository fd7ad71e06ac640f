"""The Inspector's store of series and alerts, and what fills it."""
