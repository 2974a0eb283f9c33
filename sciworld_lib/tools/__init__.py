"""What is done around a sweep: checking papers, calibrating, rescoring, serving and exporting."""
