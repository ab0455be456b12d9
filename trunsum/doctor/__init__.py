"""`trunsum doctor`: checks the installation, and reports what training and decoding will use."""
