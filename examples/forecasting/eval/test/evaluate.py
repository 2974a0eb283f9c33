"""Scores every method on the held-out series."""

from eval.backtest import ROOT, evaluate

if __name__ == "__main__":
    evaluate("test", ROOT / "eval" / "test" / "series_test.csv")
