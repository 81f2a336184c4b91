"""From a model's results to tables, files and images."""
