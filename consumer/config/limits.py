"""Size limits. Input that exceeds one is rejected, to bound CPU time and memory."""

MAX_EXPERIMENTS = 500
MAX_ARMS = 32
MAX_OUTCOMES = 32
MAX_COVARIATES = 5_000
MAX_SEGMENT_FIELDS = 8
MAX_SEGMENT_VALUES = 32
# Each estimate record adds about a millisecond to every report.
MAX_ESTIMATE_RECORDS = 2_000
MAX_MINIBATCH_ROWS = 100_000
# A partial minibatch is stored in the checkpoint.
MAX_MINIBATCH_VALUES = 1_000_000
MAX_PATH_PARTS = 8
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_LABEL_CHARACTERS = 1_000
# Variances use fourth powers of values and of inverse probabilities, and their product must stay finite.
MAX_MAGNITUDE = 1e30
MIN_PROBABILITY = 1e-9
