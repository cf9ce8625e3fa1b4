"""Samples on their way from files to batches. Nothing here knows of layers or devices.

shards (formats/) -> Dataset -> decode, resize -> node cache -> crop (loader) -> Feed, in an Order
"""
