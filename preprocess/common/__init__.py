"""Code that several preprocessing commands use, such as near-duplicate detection."""
