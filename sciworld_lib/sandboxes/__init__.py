"""Running a command in a workspace: one class a backend, and the image."""
