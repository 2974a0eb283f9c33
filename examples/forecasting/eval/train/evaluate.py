"""Scores every method on the visible series."""

from eval.backtest import ROOT, evaluate

if __name__ == "__main__":
    evaluate("train", ROOT / "data" / "series_train.csv")
