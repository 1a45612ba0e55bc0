import gzip
import io
import resource
import subprocess
import sys
import tarfile
import zipfile

import pytest

import vqadata as vd
from vqadata.sources.tar_index import iter_tar_members

TABLE = b"question,answer\nWhy?,because\n"


@pytest.mark.full
@pytest.mark.parametrize("compression", ["gzip", "zip"])
@pytest.mark.parametrize("prefix", [TABLE, b'[{"question": "Why?", "question_id": 1, "image_id": 1}'])
def test_a_decompression_bomb_is_rejected_within_a_memory_limit(tmp_path, compression, prefix):
    bomb = tmp_path / "bomb"
    if compression == "gzip":
        bomb.write_bytes(gzip.compress(prefix) + gzip.compress(b"\n" * 2**24) * 256)
    else:
        with zipfile.ZipFile(bomb, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("rows.txt", prefix + b"\n" * 2**28)
    process = subprocess.run(
        [sys.executable, "-m", "vqadata", "import", bomb, "-o", tmp_path / "out"],
        capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )  # fmt: skip
    assert process.returncode == 2
    assert "expands to over" in process.stderr


def test_archive_members_are_not_extracted_and_symlinks_are_not_followed(tmp_path):
    (tmp_path / "private.csv").write_bytes(TABLE + b"Secret?,yes\n")
    with tarfile.open(tmp_path / "rows.tar", "w") as archive:
        escaping, link = tarfile.TarInfo("../escaped.csv"), tarfile.TarInfo("link.csv")
        escaping.size, link.type, link.linkname = len(TABLE), tarfile.SYMTYPE, str(tmp_path / "private.csv")
        archive.addfile(escaping, io.BytesIO(TABLE))
        archive.addfile(link)
    assert vd.load(tmp_path / "rows.tar").select("question").rows() == [("Why?",)]
    assert not list(tmp_path.parent.glob("escaped.csv"))


@pytest.mark.parametrize("layout", [tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_tar_index_agrees_with_tarfile_and_rejects_truncation(tmp_path, layout):
    with tarfile.open(path := tmp_path / "rows.tar", "w", format=layout) as archive:
        archive.add(tmp_path, "directory", recursive=False)
        for name, size in {"./a.csv": 0, f"{'d' * 120}/{'é' * 40}.csv": 512, "ÿ b.csv": 513}.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = size, 1.5
            archive.addfile(member, io.BytesIO(b"x" * size))
    with tarfile.open(path) as archive, path.open("rb") as stream:
        expected = [(entry.name, entry.offset_data, entry.size) for entry in archive if entry.isfile()]
        assert [member[:3] for member in iter_tar_members(stream) if member.is_file] == expected
    content, last_offset = path.read_bytes(), expected[-1][1]
    flipped = content[: last_offset - 512] + b"!" + content[last_offset - 511 :]
    for corrupt in content[: last_offset - 512], content[: last_offset + 9], flipped:
        path.write_bytes(corrupt)
        with pytest.raises(vd.InputError, match="truncated or corrupt"):
            vd.load(path)


def test_a_file_passed_twice_is_read_once(tmp_path):
    (tmp_path / "rows.csv").write_bytes(TABLE)
    assert len(vd.load(tmp_path, tmp_path / "rows.csv")) == 1
