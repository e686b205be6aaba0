"""What Stoker puts in place of Keras' own functions."""
