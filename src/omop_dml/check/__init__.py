"""What can be said of a study before it is run: its concepts, its persons and its SQL."""
