"""Programs that run inside a sandbox, on whichever Python the paper has."""
