"""From pairs and findings to the verdict, and to the sentences that explain it."""
