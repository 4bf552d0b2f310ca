"""One question at a time: ranked answers, the proofs behind them, and how they are shown."""
