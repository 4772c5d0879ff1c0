"""The quantities to estimate. Each module supplies one estimand's score, score statistics and inference."""
