"""Builds and runs the Kafka Streams peer, and reads its result."""

import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.cache import REPOSITORY_ROOT, create_cache_directory
from tests.support.kafka.java import COPY_DEPENDENCIES_GOAL

PROJECT_DIRECTORY = Path(__file__).resolve().parent
# The parallel collector has the highest throughput, and a fixed heap avoids resizing.
JVM_OPTIONS = [
    *("-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:+UseCompactObjectHeaders"),
    *("--enable-native-access=ALL-UNNAMED", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"),
]
CHANGELOG_TOPIC_SUFFIX = "-units-changelog"
_AGGREGATE_TOTALS = struct.Struct(">iiq")


class Totals(NamedTuple):
    unit_count: int
    exposure_count: int
    order_count: int
    cents: int


@cache
def build_peer():
    """Return the peer's class path. Maven builds the peer on first use, and after a change to its source."""
    project_path = PROJECT_DIRECTORY.relative_to(REPOSITORY_ROOT)
    directory = create_cache_directory("streams", f"{project_path}/pom.xml", f"{project_path}/**/*.java")
    if not (marker_path := directory / "built").exists():
        shutil.copytree(PROJECT_DIRECTORY, directory, dirs_exist_ok=True)
        command = ["mvn", "--batch-mode", "--quiet", "compile", COPY_DEPENDENCIES_GOAL]
        subprocess.run(command, cwd=directory, check=True)
        marker_path.touch()
    return f"{directory}/target/classes:{directory}/target/dependency/*"


def run_peer(address, application_id, source_topics, event_count, timeout_seconds):
    """Aggregate ``event_count`` events of ``source_topics``, which are the exposures' and the orders'."""
    with tempfile.TemporaryDirectory() as state_directory:
        arguments = [address, application_id, state_directory, *source_topics, str(event_count)]
        command = ["java", *JVM_OPTIONS, "-cp", build_peer(), "olos.peer.Main", *arguments]
        subprocess.run(command, check=True, timeout=timeout_seconds)


def sum_changelog(messages):
    """Return the totals over the last value of each unit in the changelog's ``messages``."""
    aggregates = {message.key(): _AGGREGATE_TOTALS.unpack_from(message.value()) for message in messages}
    return Totals(len(aggregates), *map(sum, zip(*aggregates.values(), strict=True)))
