"""The checks that a job runs in its sandboxes."""
