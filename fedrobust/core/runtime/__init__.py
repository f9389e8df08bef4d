"""The process: errors, memory, threads and randomness."""
