"""Who holds what, the round, and the loop over rounds."""
