"""Read and write image files. Each format has a module in codecs/ with a reader and a writer."""
