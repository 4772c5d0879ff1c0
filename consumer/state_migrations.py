"""How the stored classes of package ``consumer`` changed between formats. See docs/state.md."""

from estimators.serialization.migration import Migration

FORMAT_1_TO_2 = Migration(
    tags={
        "Counts": "olos.RecordCounts",
        "Memory": "olos.DriftState",
        "PartitionState": "olos.EstimationTask",
        "PartitionSummary": "olos.PartitionSummary",
    },
    functions={},
    removed_fields=[],
    renamed_fields={
        "Counts._faded_at": "_last_error_position",
        "Counts._faded_faults": "_decayed_error_count",
        "Counts.accepted": "accepted_count",
        "Counts.consumed": "consumed_count",
        "Counts.faults": "error_count",
        "Counts.last_fault": "last_error_reason",
        "Counts.rejected": "rejected_by_reason",
        "Memory.absences": "missingness_detector",
        "Memory.covariates": "covariate_detector",
        "Memory.responses": "response_detector",
        "PartitionState.labels": "segment_labels",
        "PartitionState.skipped": "skipped_offset_count",
        "PartitionState.tracker": "series_recorder",
        "PartitionState.units": "unit_sketch",
        "PartitionSummary.estimate": "estimator_summary",
        "PartitionSummary.labels": "segment_labels",
        "PartitionSummary.skipped": "skipped_offset_count",
        "PartitionSummary.tracks": "monitored_series",
        "PartitionSummary.units": "unit_sketch",
    },
    added_fields={"Memory.later_windows": lambda fields: []},
)

# The key is the format version that the migration reads.
MIGRATIONS = {1: FORMAT_1_TO_2}
