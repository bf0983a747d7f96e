"""The super-resolution methods, each of which upscales one tile. `model` defines their interface."""
