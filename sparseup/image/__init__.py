"""Format-independent image types, resampling, value ranges and colour conversion."""
