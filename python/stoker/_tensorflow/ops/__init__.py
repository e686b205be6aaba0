"""What each row of the table does. Only `arguments` knows TensorFlow's conversions."""
