"""MLE-bench: Kaggle competitions from the user's checkout and prepared data (docs/mle-bench.md)."""
