"""Generation by vLLM. Only `engine` imports it, and only once it is chosen."""
