"""`/v1/chat/completions`: JoyVL ticks, and ordinary chat."""
