"""This package generates with vLLM, which only `engine` imports, and only once it is chosen."""
