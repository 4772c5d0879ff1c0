"""The effects dashboard. Queries aggregate over ``instance``, so series continue across publishers."""

from grafana_foundation_sdk.builders import dashboard, table, timeseries
from grafana_foundation_sdk.models.common import BigValueTextMode
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from deploy.grafana.panels import (
    DATASOURCE,
    DEPLOYMENT_MATCHERS,
    create_dashboard,
    create_label_variable,
    create_query,
    create_series_style,
    create_stat_panel,
    create_state_timeline,
    create_time_series_panel,
)

_EXPERIMENT_MATCHERS = f'{DEPLOYMENT_MATCHERS}, experiment="$experiment"'
_CONTRAST_MATCHERS = f'{_EXPERIMENT_MATCHERS}, outcome="$outcome", arm="$arm"'


def build_effects_dashboard() -> dashboard.Dashboard:
    verdict, drift = (
        _build_contrast_query("olos_verdict", "verdict"),
        _build_contrast_query("olos_drift", "kind"),
    )
    drift_annotation = (
        dashboard.AnnotationQuery().name("Drift").datasource(DATASOURCE).enable(True).icon_color("purple")
    )
    builder = (
        create_dashboard("effects")
        .with_variable(create_label_variable("experiment", f"olos_observations{{{DEPLOYMENT_MATCHERS}}}"))
        .with_variable(create_label_variable("outcome", f"olos_observations{{{_EXPERIMENT_MATCHERS}}}"))
        .with_variable(create_label_variable("arm", f"olos_observations{{{_EXPERIMENT_MATCHERS}}}"))
        .annotation(drift_annotation.expr(f"{drift} > 0").title_format("{{kind}} drift").step("15s"))
    )
    for panel in [
        create_stat_panel("Verdict", f"{verdict} == 1", legend="{{verdict}}").text_mode(
            BigValueTextMode.NAME
        ),
        create_stat_panel("Effect on all rows", _build_contrast_query("olos_effect")),
        create_stat_panel("Lift on all rows", _build_contrast_query("olos_lift"), "percentunit"),
        create_stat_panel("Arm rows", _build_contrast_query("olos_arm_observations"), "locale").span(3),
        create_stat_panel("Control rows", _build_contrast_query("olos_control_observations"), "locale").span(
            3
        ),
        _create_interval_panel("Effect", "All rows, with an anytime-valid interval.", "olos_effect"),
        _create_interval_panel("Recent effect", "Weighted towards the latest rows.", "olos_recent_effect"),
        create_state_timeline(
            "Verdict",
            "After effect drift, based on the rows since the change.",
            {"{{verdict}}": verdict, "interval shows harm": _build_contrast_query("olos_decision_harm")},
            "blue",
        ),
        create_state_timeline(
            "Drift", "The status page describes each alarm.", {"{{kind}}": drift}, "purple"
        ),
        create_state_timeline(
            "Problems",
            "The status page gives each problem's remedy.",
            {"{{kind}}": _build_contrast_query("olos_problem", "kind")},
            "orange",
        ),
        create_time_series_panel(
            "Adjusted and unadjusted",
            "Their difference is the confounding bias that the adjustment removed.",
            {
                "adjusted": _build_contrast_query("olos_effect"),
                "unadjusted": _build_contrast_query("olos_unadjusted_effect"),
            },
        ),
        create_time_series_panel(
            "Effect by segment",
            "Empty unless the experiment sets segments.",
            {"{{segment}}": f'max by (segment) (olos_effect{{{_CONTRAST_MATCHERS}, segment!=""}})'},
        ),
        create_time_series_panel(
            "Clipped propensities",
            "Fraction of rows whose propensity score is near 0 or 1.",
            {"{{arm}}": f"max by (arm) (olos_overlap_clipped_ratio{{{_EXPERIMENT_MATCHERS}}})"},
            "percentunit",
        ),
        create_time_series_panel(
            "Ensemble weights",
            "The weight of each candidate in its super learner.",
            {
                "{{model}} of {{target}}: {{candidate}}": "max by (model, target, candidate) "
                f"(olos_candidate_share_ratio{{{_EXPERIMENT_MATCHERS}}}) > 0"
            },
            "percentunit",
        ),
        *_create_join_panels(),
        _create_verdict_table(),
    ]:
        builder.with_panel(panel)
    return builder


def _build_contrast_query(metric: str, label: str = "") -> str:
    return f'max by ({label}) ({metric}{{{_CONTRAST_MATCHERS}, segment=""}})'


def _create_interval_panel(title: str, description: str, metric: str) -> timeseries.Panel:
    queries = {"estimate": _build_contrast_query(metric)} | {
        bound: _build_contrast_query(f"{metric}_{bound}") for bound in ("lower", "upper")
    }
    return (
        create_time_series_panel(title, description, queries)
        .axis_soft_max(0)
        .override_by_name("estimate", create_series_style("blue", lineWidth=2))
        .override_by_name("lower", create_series_style("blue", lineWidth=0))
        .override_by_name(
            "upper", create_series_style("blue", lineWidth=0, fillBelowTo="lower", fillOpacity=20)
        )
    )


def _create_join_panels() -> list[timeseries.Panel]:
    def build_query(metric: str, labels: str = "") -> str:
        return f"max by ({labels}) (olos_join_{metric}{{{_EXPERIMENT_MATCHERS}}})"

    return [
        create_time_series_panel(
            "Joined units",
            "Empty unless the experiment reads raw events. A unit is scored when its window closes.",
            {
                "exposed": build_query("exposed_units"),
                "scored at {{window}}": build_query("scored_units", "window"),
                "pending at {{window}}": build_query("pending_units", "window"),
                "crossed over": build_query("crossover_units"),
            },
            "locale",
        ),
        create_time_series_panel(
            "Records by source",
            "Each record is in one category.",
            {"{{source}}: {{category}} {{role}}": build_query("records", "source, role, category")},
            "locale",
        ),
        create_time_series_panel(
            "Event time lag",
            "The watermark normally lags by grace. The legend names the partition with the lowest.",
            {
                "watermark, on {{partition}}": f"{build_query('blocking_partition', 'partition')} "
                f"* on () group_left () (time() - {build_query('watermark_timestamp_seconds')})",
                "latest event of {{source}}": f"time() - {build_query('source_timestamp_seconds', 'source')}",
            },
            "s",
        ),
        create_time_series_panel(
            "Time to the next result",
            "Until a pending unit is due. It is negative in a backlog, or while the watermark is held.",
            {"{{window}}": f"{build_query('next_result_timestamp_seconds', 'window')} - time()"},
            "s",
        ),
    ]


def _create_verdict_table() -> table.Panel:
    selector = f'olos_verdict{{{DEPLOYMENT_MATCHERS}, segment=""}}'
    verdicts = f"max by (experiment, outcome, arm, verdict) ({selector}) == 1"
    label_columns_only = DataTransformerConfig(
        "organize", options={"excludeByName": {"Time": True, "Value": True}}
    )
    panel = table.Panel().title("Every experiment").datasource(DATASOURCE).span(24).height(8)
    target = create_query(verdicts).instant().format(PromQueryFormat.TABLE)
    return panel.with_target(target).with_transformation(label_columns_only)
