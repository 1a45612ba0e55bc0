import hashlib

import pytest

from vqadata.storage.checksums import compute_file_sha256, hash_in_background


@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 5000], ids=["empty", "several blocks"])
def test_background_and_direct_digests_match_hashlib(tmp_path, content):
    (file := tmp_path / "file").write_bytes(content)
    expected = hashlib.sha256(content).hexdigest()
    with hash_in_background([file, tmp_path, tmp_path / "absent"]):
        assert compute_file_sha256(file) == expected
    assert compute_file_sha256(file) == expected


def test_a_background_digest_is_not_reused_after_its_block(tmp_path):
    (file := tmp_path / "file").write_bytes(b"old")
    with hash_in_background([file]):
        pass
    file.write_bytes(b"new")
    assert compute_file_sha256(file) == hashlib.sha256(b"new").hexdigest()
