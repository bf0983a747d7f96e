"""Operating system services: threads, processes, CPU counts, paths and atomic file writes."""
