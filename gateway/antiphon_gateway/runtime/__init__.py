"""What a conversation needs from outside: its engine, its clock and other servers."""
