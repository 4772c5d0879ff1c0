"""The operations dashboard: throughput, lag, checkpoints and resource use."""

from grafana_foundation_sdk.builders import dashboard

from deploy.grafana.panels import (
    DEPLOYMENT_MATCHERS,
    create_dashboard,
    create_stat_panel,
    create_time_series_panel,
)

_DEPLOYMENT_SELECTOR = f"{{{DEPLOYMENT_MATCHERS}}}"
# The process_* series have no consumer_group label, so they are filtered by instance.
_PROCESS_SELECTOR = '{job="$job", namespace="$namespace"}'
_INSTANCE_FILTER = f"and on (instance) olos_ready{_DEPLOYMENT_SELECTOR}"


def build_operations_dashboard() -> dashboard.Dashboard:
    builder = create_dashboard("operations")
    merged, expected = (
        f"max by (experiment) (olos_partitions_{suffix}{_DEPLOYMENT_SELECTOR})"
        for suffix in ("merged", "expected")
    )
    rejection_rate = _build_rate_query("olos_rejects_total")
    for panel in [
        create_stat_panel("Workers ready", f"sum(olos_ready{_DEPLOYMENT_SELECTOR})"),
        create_stat_panel("Partitions merged", f"min({merged} / {expected})", "percentunit"),
        create_stat_panel(
            "Total lag", f"sum(max by (partition) (olos_lag_messages{_DEPLOYMENT_SELECTOR}))", "locale"
        ),
        create_stat_panel(
            "Last estimate age",
            f"time() - max(olos_last_publish_timestamp_seconds{_DEPLOYMENT_SELECTOR})",
            "s",
        ),
        create_time_series_panel(
            "Throughput",
            "Messages consumed.",
            _label_by_instance(_build_rate_query("olos_messages_total")),
            "mps",
        ),
        create_time_series_panel(
            "Lag",
            "Messages not yet consumed.",
            {"partition {{partition}}": f"max by (partition) (olos_lag_messages{_DEPLOYMENT_SELECTOR})"},
            "short",
        ),
        create_time_series_panel(
            "Rejects",
            "The dead-letter topic has each rejected record and its error.",
            {
                "all": f"sum({rejection_rate})",
                "{{experiment}}: {{reason}}": f"sum by (experiment, reason) ({rejection_rate}) > 0",
            },
            "mps",
        ),
        create_time_series_panel(
            "Partitions",
            "An estimate is incomplete while fewer are merged than expected.",
            {"{{experiment}}": merged, "expected": f"max({expected})"},
        ),
        create_time_series_panel(
            "Last checkpoint age",
            "A restart reprocesses this much input. Growth is harmless while the input is idle.",
            _label_by_instance(f"time() - olos_last_checkpoint_timestamp_seconds{_DEPLOYMENT_SELECTOR}"),
            "s",
        ),
        create_time_series_panel(
            "Failures and rebalances",
            "Each should be rare.",
            {
                name.replace("_", " "): _build_increase_query(f"olos_{name}_total")
                for name in ("checkpoint_failures", "publish_failures", "rebalances")
            },
        ),
        create_time_series_panel(
            "Checkpoint duration",
            "Of the last checkpoint.",
            _label_by_instance(f"olos_last_checkpoint_duration_seconds{_DEPLOYMENT_SELECTOR}"),
            "s",
        ),
        create_time_series_panel(
            "Checkpoint size",
            "Of the last checkpoint.",
            _label_by_instance(f"olos_last_checkpoint_size_bytes{_DEPLOYMENT_SELECTOR}"),
            "bytes",
        ),
        create_time_series_panel(
            "CPU",
            "Add a worker when usage approaches one core.",
            _label_by_instance(
                f"rate(process_cpu_seconds_total{_PROCESS_SELECTOR}[$__rate_interval]) {_INSTANCE_FILTER}"
            ),
            "percentunit",
        ),
        create_time_series_panel(
            "Memory",
            "Resident set size.",
            _label_by_instance(f"process_resident_memory_bytes{_PROCESS_SELECTOR} {_INSTANCE_FILTER}"),
            "bytes",
        ),
    ]:
        builder.with_panel(panel)
    return builder


def _build_rate_query(counter: str) -> str:
    return f"rate({counter}{_DEPLOYMENT_SELECTOR}[$__rate_interval])"


def _build_increase_query(counter: str) -> str:
    return f"sum(increase({counter}{_DEPLOYMENT_SELECTOR}[$__rate_interval]))"


def _label_by_instance(expression: str) -> dict[str, str]:
    return {"{{instance}}": expression}
