"""The olos service: observations in, a running treatment effect out."""
