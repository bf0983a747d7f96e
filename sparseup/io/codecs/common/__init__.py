"""Container parsers, bitstream headers and library adapters that several codecs use."""
