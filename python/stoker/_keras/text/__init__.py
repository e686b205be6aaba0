"""Strings stay on the host. A step is traced with stand-ins for them, and takes the numbers made of them."""
