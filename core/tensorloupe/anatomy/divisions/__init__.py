"""Where a model's heads, experts and channels lie inside its weights."""
