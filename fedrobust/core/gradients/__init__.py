"""Runs a model for a cohort: the reference execution, and the faster ones held to it."""
