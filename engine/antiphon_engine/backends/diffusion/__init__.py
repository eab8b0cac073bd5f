"""This back end draws with diffusers. Nothing here is imported unless a pipeline is served."""
