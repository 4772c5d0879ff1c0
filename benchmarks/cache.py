"""Caches a study's finished runs on disk, so that an interrupted study resumes."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]


def create_cache_directory(study_name: str, *source_patterns: str) -> Path:
    """Return the cache directory of ``study_name``, keyed by a hash of the files in ``source_patterns``."""
    paths = sorted(path for pattern in source_patterns for path in REPOSITORY_ROOT.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    directory = REPOSITORY_ROOT / ".cache" / study_name / digest[:12]
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def run_cached(path: Path, function: Callable[..., Any], *arguments: object) -> Any:
    """Return the JSON result of ``function(*arguments)``, from the file ``path`` if that exists."""
    if not path.exists():
        temporary_path = path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(function(*arguments)))
        temporary_path.rename(path)
    return json.loads(path.read_text())
