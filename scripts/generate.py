"""Generate the JSON Schemas, the reference pages and the bundled recipes' manifests from the code.

With --check, write nothing, and exit with 1 if any generated file is out of date.
"""

import argparse
import sys
from pathlib import Path

from generated import manifests, reference, schemas

_ROOT = Path(__file__).parent.parent
# Each function returns the contents of every file in its directory, by filename.
_RENDERERS = {
    "schemas": schemas.render_files,
    "docs/reference": reference.render_files,
    "manifests/demo": manifests.render_files,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check_only = parser.parse_args().check
    expected = {
        _ROOT / directory / filename: text
        for directory, render_files in _RENDERERS.items()
        for filename, text in render_files().items()
    }
    actual = {
        path: path.read_text("utf-8") for directory in _RENDERERS for path in _ROOT.glob(f"{directory}/*")
    }
    stale_paths = [path for path in expected | actual if expected.get(path) != actual.get(path)]
    for path in stale_paths:
        print(path.relative_to(_ROOT), "is out of date; run `make generate`" if check_only else "updated")
        if not check_only and path in expected:
            path.parent.mkdir(exist_ok=True)
            path.write_text(expected[path], "utf-8")
        elif not check_only:
            path.unlink()
    sys.exit(check_only and bool(stale_paths))


if __name__ == "__main__":
    main()
