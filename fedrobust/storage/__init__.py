"""A run's folder and its identity. `run_files` reads one without torch."""
