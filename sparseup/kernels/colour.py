"""BT.601 luma weights. They are defined here so that the kernel cache key covers them."""

RED, GREEN, BLUE = 0.299, 0.587, 0.114
