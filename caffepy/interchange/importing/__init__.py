"""Brings in models that were trained elsewhere.

An ONNX file is read into a graph (`reading`), whose spelled-out functions are joined (`patterns`, `tokens`).
Each node that is left becomes layers (`rules`), and the result is checked and written (`writing`).
A state dict (`state_dicts`) goes into an existing net (`face_nets`), by its modules' names (`families`)."""
