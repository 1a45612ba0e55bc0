"""The Hub's rules for repository names and licence ids, checked without contacting it."""

import re

from vqadata.errors import InputError, format_unknown_name

_CREATIVE_COMMONS = {
    "by": "2.0 2.5 3.0 4.0",
    "by-sa": "3.0 4.0",
    "by-nc": "2.0 3.0 4.0",
    "by-nd": "4.0",
    "by-nc-nd": "3.0 4.0",
    "by-nc-sa": "2.0 3.0 4.0",
}
_OTHER_LICENCES = """
    afl-3.0 agpl-3.0 apache-2.0 artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
    bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc0-1.0
    cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license
    ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 fair-noncommercial-research-license gemma gfdl gpl gpl-2.0
    gpl-3.0 isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1
    openrail openrail++ osl-3.0 other pddl postgresql unknown unlicense wtfpl zlib
"""
#: From https://huggingface.co/docs/hub/repositories-licenses.
LICENCE_IDS = (
    *(f"cc-{kind}-{version}" for kind, versions in _CREATIVE_COMMONS.items() for version in versions.split()),
    *_OTHER_LICENCES.split(),
)


def validate_licence_id(licence: str) -> None:
    if licence not in LICENCE_IDS:
        raise InputError(
            f"{format_unknown_name('Hub licence id', licence, LICENCE_IDS)} For a licence that the Hub does "
            "not list, pass --license other."
        )


def validate_repository_name(name: str) -> None:
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    if not re.fullmatch(r"[\w.-]{1,96}/[\w.-]+", name, re.ASCII):
        raise InputError(f"{name!r} is not a valid repository name. Use the form OWNER/NAME.")
    try:
        validate_repo_id(name)
    except ValueError as error:
        raise InputError(f"{name!r} is not a valid repository name. {error}") from error
