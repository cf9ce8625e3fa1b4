"""Writes the text of nets and solvers."""
