"""A complete local deployment: an embedded broker, simulated traffic and two workers."""
