"""What `task=check` looks for."""
