"""Writes the simulated event files of checkout.toml and follow_up.toml into this directory."""

import csv
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from scipy.special import expit

START = datetime(2026, 3, 2, tzinfo=UTC)


def format_time(days: float) -> str:
    return f"{START + timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}"


def write_csv(path: Path, header: str, rows: list[tuple[object, ...]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])


def write_checkout(directory: Path, user_count: int = 2200) -> None:
    """The one-page checkout raises the probability of an order within 24 hours by 0.10."""
    rng = np.random.default_rng(0)
    exposures, orders = [], []
    for user, day in enumerate(np.sort(rng.uniform(0, 14, user_count)), 1):
        is_treated, is_returning = rng.random() < 0.5, rng.random() < 0.2
        variant, device = "one-page" if is_treated else "control", rng.choice(["phone", "desktop"])
        views = [0, rng.exponential(0.1)] if rng.random() < 0.1 else [0]
        exposures += [(format_time(day + delay), user, variant, device) for delay in views]
        delays = [-rng.uniform(0, 28)] if is_returning else []
        if rng.random() < 0.1 + 0.1 * is_treated + 0.3 * is_returning:
            delays.append(min(rng.exponential(0.05), 0.99))
        if rng.random() < 0.02:
            delays.append(rng.uniform(1, 3))
        orders += [(day + delay, user, round(rng.lognormal(3.5, 0.4), 2)) for delay in delays]
    write_csv(
        directory / "exposures.csv",
        "timestamp user_id variant device",
        sorted(row for row in exposures if row[0] < format_time(14)),
    )
    lines = []
    for order_id, (day, user, total) in enumerate(sorted(order for order in orders if order[0] < 14), 1):
        order = {
            "order_id": order_id,
            "customer": {"id": user},
            "created_at": format_time(day),
            "total": total,
        }
        lines += [json.dumps(order, separators=(",", ":")) + "\n"] * (2 if rng.random() < 0.01 else 1)
    (directory / "orders.jsonl").write_text("".join(lines), encoding="utf-8")


def write_follow_up(directory: Path, patient_count: int = 3000) -> None:
    """Early antibiotics go mostly to sicker patients, and lower 30-day mortality by about 0.10."""
    rng = np.random.default_rng(0)
    events = []
    for patient, day in enumerate(np.sort(rng.uniform(0, 240, patient_count)), 1):
        age, severity = rng.integers(40, 90), rng.integers(0, 21)
        is_treated = rng.random() < expit(0.16 * (severity - 10))
        events.append((format_time(day), patient, "admission", age, severity, int(is_treated)))
        if rng.random() < expit(-1.2 + 0.18 * (severity - 10) + 0.02 * (age - 65) - 0.7 * is_treated):
            events.append((format_time(day + rng.uniform(0, 30)), patient, "death", "", "", ""))
        elif rng.random() < 0.1:
            events.append((format_time(day + rng.uniform(5, 45)), patient, "readmission", "", "", ""))
    header = "time patient event age severity early_antibiotics"
    write_csv(
        directory / "patient_events.csv", header, sorted(row for row in events if row[0] < format_time(240))
    )


if __name__ == "__main__":
    write_checkout(Path(__file__).parent)
    write_follow_up(Path(__file__).parent)
