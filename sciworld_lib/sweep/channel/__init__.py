"""The two-way channel, over which a sweep takes commands from a phone and answers them."""
