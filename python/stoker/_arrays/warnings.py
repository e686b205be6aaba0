class PerformanceWarning(UserWarning):
    """Something works, but much more slowly than it could. The message says why, and what to change.

    The example makes it an error, so that a slow path cannot go unnoticed in a log.

    Example:
        >>> import warnings
        >>> warnings.simplefilter("error", sk.PerformanceWarning)
    """
