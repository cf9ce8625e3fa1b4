"""The stages of tools/gpu_report. Each is a function that takes a Stage and prints its part of the report."""
