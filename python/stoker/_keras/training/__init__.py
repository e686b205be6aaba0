"""Runs a model's steps over a source of batches."""
