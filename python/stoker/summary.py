"""Summaries for TensorBoard, with no TensorFlow."""

from stoker._summary.writer import Group, Writer

__all__ = ["Group", "Writer"]
