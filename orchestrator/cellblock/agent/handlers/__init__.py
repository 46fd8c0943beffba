"""What each host request does. A new one is a function here and a line in `registry`."""
