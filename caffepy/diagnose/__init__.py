"""Tells a user about a job: what it needs, how long it takes, and what is likely wrong with it."""
