"""Layers that forks of Caffe added, spelled as the forks spell them. docs/forks.md lists them."""
