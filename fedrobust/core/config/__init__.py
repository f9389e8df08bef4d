"""Validated settings, the components that they name, and the user's own code."""
