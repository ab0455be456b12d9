"""`trunsum-preprocess cmhg`: convert the CMHG headline benchmark to three disjoint splits."""
