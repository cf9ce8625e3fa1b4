"""Learning from another net's outputs. The Teacher layer itself is in `caffepy.graph`."""
