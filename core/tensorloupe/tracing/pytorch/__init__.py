"""Following a torch module. torch is never imported: the caller brought it."""
