"""Samples on their way from files to batches. Nothing here knows of layers or devices.

sources/ -> decode, resize -> cache/ -> crop (loaders/) -> feed, in an order/
"""
