"""Batch runs: plan the output paths, consult the manifests, then run the entries locally or on a cluster."""
