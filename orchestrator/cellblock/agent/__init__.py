"""The runner of a session: the agent loop, its context, and the gate with its handlers."""
