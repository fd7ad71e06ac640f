"""Files on another machine, through a tensorloupe that the system's ssh starts there."""
