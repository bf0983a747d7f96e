"""PDF documents and their raster images, through pikepdf."""
