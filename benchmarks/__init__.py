"""Speed benchmarks and simulation studies."""
