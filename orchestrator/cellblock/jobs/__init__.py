"""Jobs: turning a request into one, and the workflows `run`, `review` and `audit`."""
