"""From a source to the rows of a batch, and passes over a whole source."""
