"""What the HTML report and the window both draw: rows, marks and colour scales. No Qt."""
