"""One adapter a CLI, and running a turn under a budget."""
