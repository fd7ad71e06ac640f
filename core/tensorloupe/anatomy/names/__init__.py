"""What a tensor's name says: its pattern, its layer, its role and its purpose."""
