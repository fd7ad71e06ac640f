"""The main window: its menus, and the workspace on which they act."""
