"""The bridge: PID 1 of a sandbox, between the host's frames and the kernel's messages."""
