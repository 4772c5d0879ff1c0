import os

# Results are bit-identical only with one BLAS thread, as in the service. Set before NumPy is imported.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# It runs only against a checkout of the released commit.
collect_ignore = ["fixtures/state/record_format_1.py"]
