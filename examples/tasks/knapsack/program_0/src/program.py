"""The program to improve on: it takes items in the order of their value for their weight."""

import json
import sys

WEIGHT_POWER = 0.5

given = json.load(sys.stdin)
values, weights, left, taken = given["values"], given["weights"], given["limits"], []
for item in sorted(range(len(values)), key=lambda item: -values[item] / sum(weights[item]) ** WEIGHT_POWER):
    after = [room - weights[item][index] for index, room in enumerate(left)]
    if min(after) >= 0:
        left = after
        taken.append(item)
print(json.dumps(taken))
