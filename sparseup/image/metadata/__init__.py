"""Image metadata, and its correction after geometric transforms."""
