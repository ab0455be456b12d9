"""Fault injection: kills and full disks during commands that write files."""
