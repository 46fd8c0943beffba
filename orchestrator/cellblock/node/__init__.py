"""The process that does the work. It has Docker and the provider keys."""
