"""Text corpora: finding their files, cutting them into units, and reading documents."""
