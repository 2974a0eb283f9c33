"""One run outside a sweep: `sw research`. It calls the same phases as the rules do."""
