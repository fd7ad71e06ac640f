"""What the panels show, as data: sheets of figures, and the Qt models over them."""
