"""Plain text in any script: languages, normalization, sentences, words, stems, and output files."""
