"""Selects the columns of a CSV or Parquet file to read, and maps them to field names."""

from collections.abc import Sequence
from itertools import chain

from consumer.config import Settings
from consumer.config.labels import compute_match_key, format_suggestion
from consumer.decoding.key_paths import DELETED_FIELD, OPERATION_FIELD, list_configured_fields
from consumer.errors import UsageError

_MAX_LISTED_COLUMNS = 12


class ColumnProjection:
    """The fields that ``settings`` names, and with ``include_all_columns`` every other column too.

    ``field_keys``, ``treatment_keys`` and ``value_keys`` are the match keys of the configured fields,
    treatments and values, for header detection. Without ``settings``, ``header_hints`` replace the fields.
    ``join_key_fields`` hold the unit ids of sources.
    """

    def __init__(
        self, settings: Settings | None, *, include_all_columns: bool, header_hints: Sequence[str] = ()
    ) -> None:
        experiments = settings.experiments if settings else ()
        self.fields = list_configured_fields(settings) if settings else []
        self.label_fields = {field for experiment in experiments for field in experiment.label_fields}
        self.numeric_fields = {
            field for experiment in experiments for field in experiment.number_typed_fields
        }
        sources = settings.sources if settings else ()
        self.join_key_fields = {source.unit for source in sources} & self.label_fields - self.numeric_fields
        self.envelope = settings.input.envelope if settings else "none"
        self.include_all_columns = include_all_columns
        self.field_keys = set(map(compute_match_key, self.fields or header_hints))
        self.treatment_keys = {compute_match_key(experiment.treatment) for experiment in experiments}
        self.value_keys = {
            compute_match_key(value)
            for experiment in experiments
            for value in chain(
                experiment.arm_names,
                *experiment.where.values(),
                *((outcome.success, outcome.failure) for outcome in experiment.outcomes),
            )
            if value is not None
        }

    def resolve_column_indices(self, header: Sequence[str]) -> dict[str, int]:
        """Return the index in ``header`` of each column to read, ignoring letter case and spacing.

        Raises UsageError unless each field matches exactly one column of its own.
        """
        indices_by_key: dict[str, list[int]] = {}
        for index, name in enumerate(header):
            indices_by_key.setdefault(compute_match_key(name), []).append(index)
        fields_by_index: dict[int, str] = {}
        for field in self.fields:
            candidates = indices_by_key.get(compute_match_key(field), [])
            matches = [index for index in candidates if header[index].strip() == field] or candidates
            if not matches:
                listed = ", ".join(header[:_MAX_LISTED_COLUMNS])
                listed += ", ..." * (len(header) > _MAX_LISTED_COLUMNS)
                hint = format_suggestion(field, header) or f"; the columns are {listed:.300}"
                raise UsageError(f"there is no column {field!r}{hint}")
            if len(matches) > 1:
                raise UsageError(f"{len(matches)} columns are named {field!r}: rename all but one")
            # Otherwise an outcome could be its own covariate, under another spelling.
            if (other_field := fields_by_index.setdefault(matches[0], field)) != field:
                raise UsageError(f"{other_field!r} and {field!r} are the same column: use one spelling")
        indices = {field: index for index, field in fields_by_index.items()}
        for index, name in enumerate(map(str.strip, header)):
            is_included = self.include_all_columns or name in (OPERATION_FIELD, DELETED_FIELD)
            if name and is_included and index not in fields_by_index:
                indices.setdefault(name, index)
        return dict(sorted(indices.items(), key=lambda item: item[1]))
