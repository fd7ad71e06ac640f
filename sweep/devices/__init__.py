"""Small models through the converters for phones and other devices."""
