"""The README of a dataset directory. Its YAML header lets `datasets.load_dataset` open the directory."""

import re
from typing import Any

from vqadata.core.manifest import Manifest


def build_default_config(data_files: list[dict[str, Any]], digest: str) -> dict[str, Any]:
    """Return the header's `configs` entry.

    `datasets` keys its cache on the directory name and this entry, so `digest` prevents stale rows.
    """
    return {"config_name": "default", "description": f"Contents {digest}", "data_files": data_files}


def render_dataset_card(manifest: Manifest) -> str:
    import yaml

    data_files = [{"split": name, "path": list(table.shards)} for name, table in manifest.splits.items()]
    digest = " ".join(table.digest[:16] for table in manifest.splits.values())
    header = yaml.safe_dump({"configs": [build_default_config(data_files, digest)]}, sort_keys=False)
    kind = "synthetic visual question answering" if manifest.synthetic else "visual question answering"
    history = "\n".join("\n  ".join([step.name, *step.summary]) for step in manifest.steps)
    return "\n".join(
        [
            f"---\n{header}---\n",
            f"# A {kind} dataset\n",
            f"Written by vqadata {manifest.vqadata_version}. Open it with `vqadata.load(DIRECTORY)` or "
            "`datasets.load_dataset(DIRECTORY)`; `manifest.json` has its inputs, options and digests.\n",
            "| Split | Questions |\n|---|---:|",
            *(f"| `{name}` | {table.rows:,} |" for name, table in manifest.splits.items()),
            f"\nImages: {manifest.images.rows:,}. Dropped rows: {manifest.dropped.rows:,}.\n",
            "## History\n",
            # An indented code block, so that user text is never parsed as markup.
            re.sub(r"(?m)^", "    ", "\n".join(history.splitlines())) + "\n",
        ]
    )
