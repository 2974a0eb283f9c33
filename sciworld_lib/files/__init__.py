"""File operations: `atomic` for the harness's own files, `guarded` for folders that an agent wrote."""
