"""Snapshots: what a run saves, and how it carries on from that."""
