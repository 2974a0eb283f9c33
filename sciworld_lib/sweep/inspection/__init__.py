"""`sw inspect`: the report of a sweep as it is now, served to its own user."""
