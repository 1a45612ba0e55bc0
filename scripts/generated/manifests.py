"""Build each bundled recipe on the demo's scenes, so that any change in its output appears in a diff."""

import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

import vqadata as vd
from vqadata.core.digest import compute_table_digest
from vqadata.recipe.parser import list_bundled_recipes
from vqadata.synthetic.demo import generate_demo_pool


def render_files() -> dict[str, str]:
    logging.getLogger("vqadata").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary_directory:
        return {
            f"{name}.json": json.dumps(_build_portable_manifest(vd.build(name, set=parameters)), indent=1)
            + "\n"
            for name, parameters in _iter_recipe_parameters(Path(temporary_directory))
        }


def _iter_recipe_parameters(temporary_directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    scenes = vd.split.iid(generate_demo_pool(scenes=400))
    explained_rows = scenes.select("question_id", "answer").sort("question_id").head(200)
    explanations = temporary_directory / "train_exp_anno.json"
    explanations.write_text(
        json.dumps({key: [f"it shows {answer}"] for key, answer in explained_rows.iter_rows()})
    )
    blind_predictions = temporary_directory / "question-only.json"
    vd.baseline(scenes, "question-only").write_json(blind_predictions)
    overrides = {
        "debias-benchmark": {"source": vd.derive.choices(scenes)},
        "nocaps": {"novel": "triangle"},
        "vision-required": {"blind_predictions": blind_predictions},
        "vqa-x": {"explanations": explanations},
    }
    for name, path in list_bundled_recipes().items():
        if "- annotate " not in path.read_text(encoding="utf-8"):  # those require human annotation
            yield name, {"source": scenes} | overrides.get(name, {})


def _build_portable_manifest(data: vd.Dataset) -> dict[str, Any]:
    """Return the machine-independent parts of the manifest: no paths, and no image checksums."""
    return {
        "steps": [
            {
                "name": step.name,
                "rows_in": step.rows_in,
                "rows_out": step.rows_out,
                "rows_dropped": step.rows_dropped,
            }
            for step in data.history
        ],
        "splits": {
            name: {
                "rows": row_count,
                "digest": compute_table_digest(data.questions.filter(pl.col("split") == name)),
            }
            for name, row_count in data.splits.items()
        },
    }
