"""Functions and classes, called in the test's own process."""
