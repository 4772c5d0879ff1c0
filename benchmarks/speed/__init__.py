"""CPU and memory benchmarks of olos and its peers, measured in the same run."""
