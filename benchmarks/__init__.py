"""Benchmarks of trunsum against other systems. See README.md in this directory."""
