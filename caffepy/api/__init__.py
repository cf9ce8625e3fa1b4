"""pycaffe's interface. `caffepy/__init__.py` exports its public names."""
