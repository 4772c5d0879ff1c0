"""Builders for the panels, variables and queries that both dashboards use."""

from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, statetimeline, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")

DEPLOYMENT_MATCHERS = 'job="$job", namespace="$namespace", consumer_group="$consumer_group"'
"""Selects one deployment. Without a namespace label, ``$namespace`` is empty and matches its absence."""

QueriesByLegend = dict[str, str]
"""PromQL expressions by their legends."""


def create_dashboard(name: str) -> dashboard.Dashboard:
    """Return an empty dashboard called ``name``, with the variables that select a deployment."""
    return (
        dashboard.Dashboard(f"olos: {name}")
        .uid(f"olos-{name}")
        .tags(["olos"])
        .time("now-1h", "now")
        .refresh("10s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(dashboard.DashboardLink("olos").type(models.DashboardLinkType.DASHBOARDS).tags(["olos"]))
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(create_label_variable("job", "olos_ready"))
        .with_variable(create_label_variable("namespace", 'olos_ready{job="$job"}'))
        .with_variable(
            create_label_variable("consumer_group", 'olos_ready{job="$job", namespace="$namespace"}')
        )
    )


def create_label_variable(label: str, selector: str) -> dashboard.QueryVariable:
    """Return a variable whose options are the values of ``label`` among the series of ``selector``."""
    return (
        dashboard.QueryVariable(label)
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )


def create_stat_panel(title: str, expression: str, unit: str = "none", legend: str = "") -> stat.Panel:
    """Return a panel with the current value of ``expression``. A range query would show stale series."""
    panel = stat.Panel().title(title).datasource(DATASOURCE).unit(unit).span(6).height(4)
    return (
        panel.with_target(create_query(expression, legend).instant())
        .graph_mode(options.BigValueGraphMode.NONE)
        .color_mode(options.BigValueColorMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def create_time_series_panel(
    title: str, description: str, queries: QueriesByLegend, unit: str = "none"
) -> timeseries.Panel:
    legend = (
        common.VizLegendOptions()
        .show_legend(True)
        .display_mode(options.LegendDisplayMode.LIST)
        .placement(options.LegendPlacement.BOTTOM)
    )
    panel = timeseries.Panel().title(title).description(description).datasource(DATASOURCE).unit(unit)
    return panel.targets(_create_targets(queries)).legend(legend).axis_soft_min(0).span(12).height(8)


def create_state_timeline(
    title: str, description: str, queries: QueriesByLegend, color: str
) -> statetimeline.Panel:
    """Return a panel with a row for each series of ``queries``, filled with ``color`` while it is 1."""
    steps = [models.Threshold(color="transparent"), models.Threshold(value=1, color=color)]
    panel = statetimeline.Panel().title(title).description(description).datasource(DATASOURCE)
    return (
        panel.targets(_create_targets(queries))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .color_scheme(dashboard.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
        .show_value(options.VisibilityMode.NEVER)
        .legend(common.VizLegendOptions().show_legend(False))
        .span(8)
        .height(7)
    )


def create_series_style(color: str, **custom: Any) -> list[models.DynamicConfigValue]:
    settings = {"color": {"mode": "fixed", "fixedColor": color}}
    settings |= {f"custom.{name}": value for name, value in custom.items()}
    return [models.DynamicConfigValue(name, value) for name, value in settings.items()]


def create_query(expression: str, legend: str = "", ref_id: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expression).legend_format(legend).ref_id(ref_id)


def _create_targets(queries: QueriesByLegend) -> list[prometheus.Dataquery]:
    lettered_queries = zip(queries.items(), ascii_uppercase, strict=False)
    return [
        create_query(expression, legend, ref_id).range() for (legend, expression), ref_id in lettered_queries
    ]
