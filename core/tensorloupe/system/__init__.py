"""What any part may ask of the system: errors, paths, optional extras, and this release."""
