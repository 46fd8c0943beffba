"""The kernel: ipykernel, with the hooks that tie its work to cells."""
