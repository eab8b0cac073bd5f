"""Pictures and video, by diffusers. Nothing here is imported unless a pipeline is served."""
