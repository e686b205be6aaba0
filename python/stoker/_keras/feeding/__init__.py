"""The user's data as a source of batches: arrays, frames, streams and windows."""
