"""Downloads Kafka's jars with Maven, and builds the command that runs a Kafka class."""

import hashlib
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from tests.support.programs import require_program

POM_PATH = Path(__file__).with_name("pom.xml")
CACHE_DIRECTORY = Path(__file__).resolve().parents[3] / ".cache"
COPY_DEPENDENCIES_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
# The optimizing compiler and the parallel collector would compete with the code under test for cores.
RESOURCE_OPTIONS = ["-Xms128m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
LOGGING_OPTIONS = [
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss",
]


@cache
def download_jars():
    """Return the directory of Kafka's jars, which are downloaded on first use."""
    jar_directory = CACHE_DIRECTORY / f"kafka-{hashlib.sha256(POM_PATH.read_bytes()).hexdigest()[:12]}"
    if not jar_directory.exists():
        maven = require_program("mvn", "install Maven, which fetches Apache Kafka")
        CACHE_DIRECTORY.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
            download_directory = Path(temporary_directory) / "jars"
            command = [maven, "--batch-mode", "--quiet", "--file", POM_PATH, COPY_DEPENDENCIES_GOAL]
            subprocess.run([*command, f"-DoutputDirectory={download_directory}"], check=True)
            download_directory.rename(jar_directory)
    return jar_directory


def build_java_command(main_class, *arguments):
    java = require_program("java", "install Java 25 or later, which runs Apache Kafka")
    options = [*RESOURCE_OPTIONS, *LOGGING_OPTIONS, "-Djava.net.preferIPv4Stack=true"]
    return [java, *options, "-cp", f"{download_jars()}/*", main_class, *map(str, arguments)]
