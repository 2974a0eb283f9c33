# Without `tasks`, all 30. A policy.py in this folder would be the method to improve on.
tasks: [find-non-living-thing, lifespan-longest-lived, use-thermometer]
variations: 2
