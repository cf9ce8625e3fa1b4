"""A softmax over classes that sit in a table, as words do in LightRNN."""
