"""Blind restoration: estimating the degradations of a frame, and deciding what to do about them."""
