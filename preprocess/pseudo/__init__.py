"""Pseudo pairs: a teacher model generates the summaries or translations that a corpus lacks."""
