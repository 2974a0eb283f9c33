"""FIRE-Bench, whose tasks ask an agent to rediscover a finding by experiment (docs/fire-bench.md)."""
