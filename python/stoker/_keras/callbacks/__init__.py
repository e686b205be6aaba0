"""Checkpoint, NaNGuard and Summaries, which work with the loop native."""
