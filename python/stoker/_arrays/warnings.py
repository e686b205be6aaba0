class PerformanceWarning(UserWarning):
    """Something works, but much more slowly than it could."""
