"""What a number of papers and seeds can detect and what it costs, and the best such design for a budget."""
