"""The model servers that a sweep starts: the program of a replica, and the controller's care of them."""
