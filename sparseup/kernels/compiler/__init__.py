"""The vector language, detection of the target processor, and the machine code cache."""
