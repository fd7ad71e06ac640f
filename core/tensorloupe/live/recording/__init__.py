"""A run's series and alerts in one SQLite file."""
