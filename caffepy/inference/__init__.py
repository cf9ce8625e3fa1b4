"""Using a trained net: face verification, and features for whole data sets."""
