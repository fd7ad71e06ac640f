"""The cache of results: what was measured of a file, for as long as that file stays as it is."""
