from pathlib import Path

coins = [int(word) for word in Path(__file__).with_name("coins.txt").read_text().split()]
assert len(coins) == 4 and min(coins) == 1, "four coins, of which the smallest is 1"
fewest = [0]
for amount in range(1, 100):
    fewest.append(1 + min(fewest[amount - coin] for coin in coins if coin <= amount))
print(sum(fewest) / 99)
