"""The bodies of the changes to Keras. Each takes what it replaces, and compat/table.py says where and why."""
