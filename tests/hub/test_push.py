import datasets
import polars as pl
import pytest

import vqadata as vd
from tests.hub.fake_hub import TOKEN
from vqadata.hub import shards

# huggingface_hub's LFS upload passes a file as httpx2's deprecated `data=`.
pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=<...>':DeprecationWarning")


def test_a_new_repository_is_private_and_holds_the_export_byte_for_byte(hub, scenes, tmp_path, cli):
    manifest = vd.export(scenes, directory := tmp_path / "export", to="hub")
    (directory / "private notes.txt").write_text("not for the Hub")
    assert "which is private" in cli("push", directory, "owner/name").stdout
    assert hub.private is True
    assert hub.files == {
        name: (directory / name).read_bytes() for name in [*manifest.files, ".vqadata-export.json"]
    }
    assert not any(TOKEN.encode() in content for content in hub.files.values())
    assert vd.push(directory, "owner/name", public=True).private is True


def test_a_dataset_is_exported_before_upload_and_loads_from_its_url(hub, scenes, tmp_path, cli):
    scenes.save(tmp_path / "data")
    cli("push", tmp_path / "data", "owner/name", "--public", "--license", "cc-by-4.0")
    assert hub.private is False
    assert b'load_dataset("owner/name")' in hub.files["README.md"]
    assert b"license: cc-by-4.0" in hub.files["README.md"]
    loaded = vd.load("hf://datasets/owner/name")
    assert loaded.splits == scenes.splits
    content = {image.image_id: image.read() for image in loaded.pictures()}
    assert content == {image.image_id: image.read() for image in scenes.pictures(content)}
    assert len(content) == 30
    for url in (
        "hf://owner/name/data/test-*",
        "hf://datasets/owner/name@main/data/test-00000-of-00001.parquet",
    ):
        assert vd.load(url).splits == {"test": scenes.splits["test"]}
    with pytest.raises(vd.InputError, match="matches no file"):
        vd.load("hf://datasets/owner/name/absent")
    assert "owner/other" in cli("import", "hf://datasets/owner/other", "-o", tmp_path / "no", code=2).stderr


def test_a_dry_run_lists_files_and_columns_and_sends_nothing(hub, scenes, tmp_path, cli):
    scenes.with_columns(note=pl.lit("mine")).save(tmp_path / "data")
    output = cli("push", tmp_path / "data", "owner/name", "--dry-run").stdout
    assert "data/train-00000-of-00001.parquet" in output
    assert "Columns: image, question_id" in output
    assert "note" in output.partition("Omitted")[2]
    assert "note" not in output.partition("Omitted")[0]
    assert hub.requests == []


def test_a_failure_midway_changes_nothing_and_a_retry_sends_only_the_rest(hub, scenes):
    hub.max_uploads = 1
    with pytest.raises(vd.InputError, match="run the command again"):
        vd.push(scenes, "owner/name")
    assert hub.files == {}
    assert len(hub.lfs_objects) == 1
    hub.max_uploads, hub.requests = None, []
    vd.push(scenes, "owner/name")
    assert sum(request.startswith("PUT") for request in hub.requests) == 2
    assert vd.load("hf://datasets/owner/name").splits == scenes.splits


def test_a_second_push_with_another_schema_removes_only_stale_files(
    hub, scenes, tmp_path, monkeypatch, caplog
):
    with monkeypatch.context() as patch:
        patch.setattr(shards, "GROUP_BYTES", 1)
        patch.setattr(shards, "SHARD_BYTES", 30_000)
        first = vd.push(scenes, "owner/name").export
    assert len(vd.load("hf://datasets/owner/name")) == len(scenes)
    foreign_files = {"LICENSE": b"mine", "data/train-00000-of-00099.parquet": b"not vqadata's"}
    hub.files |= foreign_files
    changed = scenes.rename_splits({"validation": "train"}).with_columns(level=pl.lit(3))
    second = vd.push(changed, "owner/name", columns="level", hide_answers="test")
    assert hub.files.keys() == {*second.export.files, *foreign_files}
    assert hub.files.items() >= foreign_files.items()
    assert set(second.removed) == first.files.keys() - second.export.files.keys()
    assert len(second.removed) > 3
    assert b"split: validation" not in hub.files["README.md"]
    assert "Earlier commits still contain" in caplog.text
    cloned = datasets.load_dataset(str(hub.write_to(tmp_path / "clone")))
    assert cloned.num_rows == changed.splits
    assert cloned["train"][0]["level"] == 3
    del hub.files["data/train-00000-of-00099.parquet"]
    assert vd.load("hf://datasets/owner/name").splits == changed.splits


def test_options_that_could_not_take_effect_on_an_export_are_rejected(hub, scenes, tmp_path, cli):
    vd.export(scenes, tmp_path / "export", to="hub")
    assert (
        "exported already"
        in cli("push", tmp_path / "export", "owner/name", "--hide-answers", "test", code=2).stderr
    )
    assert "OWNER/NAME" in cli("push", tmp_path / "export", "name", code=2).stderr
    assert hub.requests == []


def test_the_error_for_an_invalid_token_omits_the_token(hub, scenes, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(vd.InputError, match="hf auth login") as raised:
        vd.push(scenes, "owner/name", images=False)
    assert "hf_wrong" not in str(raised.value)


@pytest.fixture
def clinic():
    return vd.load({"question": ["a?", "b?"], "patient_id": ["MRN7700", "MRN7701"]})


def test_a_hand_written_card_is_kept_until_it_is_explicitly_replaced(hub, clinic):
    hub.files["README.md"] = card = b"---\nextra_gated_prompt: Agree first\n---\n# Our scans\n"
    for _ in range(2):
        assert vd.push(clinic, "owner/name").kept_card
        assert hub.files["README.md"] == card
    assert b"## Splits" in hub.files["vqadata-card.md"]
    for replace_card in (True, False):
        assert not vd.push(clinic, "owner/name", replace_card=replace_card).kept_card
        assert b"extra_gated_prompt: Agree first" in hub.files["README.md"]
    assert b"Our scans" not in hub.files["README.md"]
    assert "vqadata-card.md" not in hub.files


def test_a_card_edited_on_the_hub_keeps_its_text_and_lists_the_new_splits(hub, clinic):
    vd.push(clinic, "owner/name")
    hub.files["README.md"] += b"\nOur own paragraph.\n"
    vd.push(clinic.rename_splits({"train": "test"}), "owner/name")
    assert b"Our own paragraph." in hub.files["README.md"]
    assert b"split: test" in hub.files["README.md"]


def test_a_first_push_is_rejected_if_a_hand_written_card_lists_other_files(hub, clinic):
    hub.files["README.md"] = b"---\nconfigs: [{config_name: default, data_files: a.csv}]\n---\n# Ours\n"
    with pytest.raises(vd.InputError, match="--replace-card"):
        vd.push(clinic, "owner/name")
    assert list(hub.files) == ["README.md"]


@pytest.mark.parametrize(
    ("repository", "options", "message"),
    [
        ("owner/a--b", {}, "not a valid repository name"),
        ("owner/name", {"license": "CC-BY-4.0"}, "Did you mean 'cc-by-4.0'"),
        ("owner/name", {"tag": "version 2"}, "not a valid tag"),
    ],
)
@pytest.mark.parametrize("dry_run", [True, False])
def test_what_the_hub_would_reject_is_rejected_first(hub, clinic, repository, options, message, dry_run):
    with pytest.raises(vd.InputError, match=message):
        vd.push(clinic, repository, dry_run=dry_run, **options)
    assert hub.requests == []


def test_releases_are_tagged_and_keep_their_pseudonyms(hub, clinic, monkeypatch):
    def read_pseudonyms():
        return dict(vd.load("hf://datasets/owner/name").select("question", "patient_id").rows())

    vd.push(clinic, "owner/name", tag="v1.0")
    first_commit, first_pseudonyms = hub.commit, read_pseudonyms()
    grown = vd.load({"question": ["c?", "b?", "a?"], "patient_id": ["MRN7699", "MRN7701", "MRN7700"]})
    with pytest.raises(vd.InputError, match="already has the tag"):
        vd.push(grown, "owner/name", tag="v1.0")
    with monkeypatch.context() as patch, pytest.raises(vd.InputError, match="another secret key"):
        patch.setenv("VQADATA_KEY", "b" * 32)
        vd.push(grown, "owner/name")
    assert hub.commit == first_commit
    vd.push(grown, "owner/name", tag="v2.0")
    assert hub.tags == {"v1.0": first_commit, "v2.0": hub.commit}
    assert first_pseudonyms.items() < read_pseudonyms().items()
