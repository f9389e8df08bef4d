"""Scores, diagnostics, detection of attackers, time and traffic."""
