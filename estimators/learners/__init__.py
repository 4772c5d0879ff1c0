"""Online regression learners for the propensity and outcome models."""
