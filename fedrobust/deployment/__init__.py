"""Runs a manifest across machines: each site holds its own data, and the server none."""
