"""What each command does, joining configuration, engine and reporters."""
