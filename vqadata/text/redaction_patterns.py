"""Regular expressions, valid in `re` and polars, for strings that identify a machine or a person."""

import getpass
import re
from contextlib import suppress
from pathlib import Path

import polars as pl

#: The part after `http://` of a URL with an IP address or an intranet host name.
PRIVATE_HOST = (
    r"(?:[^/@]*@)?(?:(?:\d+\.\d+\.|\[)[^/]*|[^/.]+|[^/]*\.(?:local|internal|lan|corp)(?::\d+)?)(?:/|$)"
)
_PRIVATE_ROOT = rf"(?:(?:[A-Za-z]:|~\w*|\.\.|file:|s3:|gs:)?[\\/]|https?://{PRIVATE_HOST})"
#: The directory part of a path that is not relative to the image directory.
PRIVATE_DIRECTORY = rf"^{_PRIVATE_ROOT}(?:.*[\\/])?"
HOME_DIRECTORY = rf"(?i)^{_PRIVATE_ROOT}(?:.*[\\/])?(?:home|users)[\\/][^\\/]+(?:.*[\\/])?"
#: A path up to and including the name of a user's home directory.
HOME_PREFIX = r"(?i:^(?:[a-z]:|file:)?[\\/](?:.*[\\/])?(?:home|users)[\\/][^\\/]+[\\/])"
#: A patient's number in a path, as in `patient00017/`, `sub-01_T1.png` and `p10000032/`.
PATIENT_ID = (
    r"(?i:(?:^|[^a-z])(?:(?:patient|pat|mrn|participant|subject|subj|sub)[-_ ]?(?:id[-_ ]?)?\d|p\d{7,}[\\/]))"
)
#: Four characters that are not all digits, or seven digits. A shorter id occurs in others by chance.
DISTINCTIVE_ID = r"\D.{3}|.\D..|..\D.|.{3}\D|\d{7}"
#: A URL with a password or a signature.
SIGNED_URL = r"(?i:://[^/\s]*@|[?&][\w-]*(?:token|sig|key|credential|auth)[\w-]*=)"
#: A private path or URL, alone or after the `source:` prefix of an id.
PRIVATE_LOCATION = (
    rf"(?:^|:)(?:~\w*|\.\.)?[\\/][^\\/]+[\\/]|^\\\\|(?:file|s3|gs)://|https?://{PRIVATE_HOST}|{SIGNED_URL}"
)


def strip_punctuation(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(r"[\W_]+", "").replace("", None)


def build_user_name_pattern() -> str:
    """Return a pattern that matches the current user's name as a whole word."""
    users = {Path.home().name}
    with suppress(KeyError, OSError):  # a container's user may have no name
        users.add(getpass.getuser())
    names = "|".join(re.escape(user) for user in users if user) or r"\x00"
    return rf"(?i)(?:^|[^a-z])(?:{names})(?:[^a-z]|$)"
