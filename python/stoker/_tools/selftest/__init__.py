"""Checks that hold a device to NumPy's float64 results. The test suite runs them too."""
