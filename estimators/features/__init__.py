"""Feature engineering, from raw covariates to regression terms. Arrays have shape (features, rows)."""
