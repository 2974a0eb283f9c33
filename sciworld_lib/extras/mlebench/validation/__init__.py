"""A validation set of our own, cut from a competition's training data, on which a search is scored."""
