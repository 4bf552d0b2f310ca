"""Training from facts: the link predictor, the message function and the calibrator."""
