"""A paper's container recipe, and the images and Pythons that are built from it."""
