"""What a paper's own files say: which steps make its data, and whose each file is."""
