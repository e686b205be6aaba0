"""What sk.data.Windows is made of: the series, its groups and times, and the choice of windows."""
