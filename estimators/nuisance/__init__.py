"""The nuisance models: of the propensity, of the outcome, and of whether the outcome is observed."""
