"""What the gateway, the engine and the clients agree on.

The structs of `client_events`, `server_events` and `items` are public. The rest is private.
"""
