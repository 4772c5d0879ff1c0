"""Writes dashboards/*.json. Run it with `make dashboards`."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.effects import build_effects_dashboard
from deploy.grafana.operations import build_operations_dashboard

OUTPUT_DIRECTORY = Path(__file__).with_name("dashboards")


def render_dashboards() -> dict[Path, str]:
    """Return the JSON of each dashboard by its output path."""
    encoder = JSONEncoder(sort_keys=True, indent=2)
    builders = {"effects": build_effects_dashboard(), "operations": build_operations_dashboard()}
    return {
        OUTPUT_DIRECTORY / f"{name}.json": encoder.encode(builder.build()) + "\n"
        for name, builder in builders.items()
    }


if __name__ == "__main__":
    for path, dashboard_json in render_dashboards().items():
        path.write_text(dashboard_json, encoding="utf-8")
