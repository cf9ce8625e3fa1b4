"""Face verification: how well a net's embeddings tell whether two photos show one person."""
