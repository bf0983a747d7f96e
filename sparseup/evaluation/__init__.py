"""Quality metrics, model evaluation and visualisation."""
