"""Install Debian's WordNet 3.0 in $NLTK_DATA, for machines that can reach apt but not NLTK's downloads.

Requires apt-get and dpkg-deb, and package lists from `apt-get update`. It does not require root.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = ["wordnet-base", "wordnet-sense-index"]
# Debian omits the `lexnames` file. These are its entries in order, from lexnames(5WN).
NOUNS = """Tops act animal artifact attribute body cognition communication event feeling food group location
    motive object person phenomenon plant possession process quantity relation shape state substance time"""
VERBS = """body change cognition communication competition consumption contact creation emotion motion
    perception possession social stative weather"""
LEXNAMES = [
    "adj.all",
    "adj.pert",
    "adv.all",
    *(f"noun.{name}" for name in NOUNS.split()),
    *(f"verb.{name}" for name in VERBS.split()),
    "adj.ppl",
]
CATEGORIES = {"noun": 1, "verb": 2, "adj": 3, "adv": 4}


def install_wordnet(target: Path) -> None:
    target.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as staging:
        subprocess.run(["apt-get", "download", *PACKAGES], cwd=staging, check=True)
        for package in Path(staging).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, staging], check=True)
        corpus = shutil.copytree(Path(staging, "usr/share/wordnet"), Path(staging, "corpus"))
        lines = (
            f"{index:02}\t{name}\t{CATEGORIES[name.split('.')[0]]}\n" for index, name in enumerate(LEXNAMES)
        )
        (corpus / "lexnames").write_text("".join(lines))
        corpus.rename(target)


if __name__ == "__main__":
    if not (data_path := os.environ.get("NLTK_DATA")):
        sys.exit("Set NLTK_DATA to the directory to install WordNet in.")
    os.umask(0o022)  # NLTK rejects group-writable files
    wordnet = Path(data_path.split(os.pathsep)[0]).resolve() / "corpora" / "wordnet"
    if not wordnet.exists():
        install_wordnet(wordnet)
    print(f"WordNet is in {wordnet}")
