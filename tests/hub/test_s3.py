import json

import polars as pl
import pytest

import vqadata as vd
from vqadata.storage import s3

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        for name in ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        yield
    server.stop()


@pytest.fixture
def bucket(server):
    import boto3

    bucket = boto3.resource("s3").create_bucket(Bucket="bucket")
    yield bucket
    bucket.objects.delete()


def list_keys(bucket):
    return {s3_object.key for s3_object in bucket.objects.all() if not s3_object.key.endswith("/")}


def test_commands_read_and_write_s3(bucket, scenes, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes.save("s3://bucket/in")
    assert (
        "to s3://bucket/a b/out" in cli("split", "iid", "s3://bucket/in", "-o", "s3://bucket/a b/out/").stdout
    )
    assert (
        vd.load("s3://bucket/a b/out")
        .to_polars()
        .sort("question_id")
        .equals(vd.split.iid(scenes).to_polars().sort("question_id"))
    )
    cli("verify", "s3://bucket/in")
    cli("baseline", "prior", "s3://bucket/in", "-o", "s3://bucket/predictions.json")
    cli(
        "score",
        "s3://bucket/in",
        "--predictions",
        "s3://bucket/predictions.json",
        "--json",
        "s3://bucket/score.json",
    )
    assert 0 < json.load(bucket.Object("score.json").get()["Body"])["overall"] < 100
    for to, path in [("hub", "hub"), ("jsonl", "rows.jsonl")]:
        cli("export", "s3://bucket/in", "--to", to, "-o", f"s3://bucket/{path}")
        assert vd.load(f"s3://bucket/{path}").splits == scenes.splits
        assert (
            "--overwrite"
            in cli("export", "s3://bucket/in", "--to", to, "-o", f"s3://bucket/{path}", code=2).stderr
        )
    assert len(list(vd.load("s3://bucket/rows.jsonl", images="s3://bucket/rows_images").pictures())) == 30
    assert not list(tmp_path.iterdir())


def test_a_recipe_writes_its_report_and_exports_to_s3(bucket, scenes, cli, tmp_path):
    scenes.save(tmp_path / "data")
    outputs = {"report": "report.html", "export": {"vqa": "native"}}
    recipe = {"sources": str(tmp_path / "data"), "steps": ["split iid"], "outputs": outputs}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    cli("build", tmp_path / "recipe.yaml", "-o", "s3://bucket/built")
    assert {
        "built/manifest.json",
        "built/report.html",
        "built/native/v2_demo_test_annotations.json",
    } <= list_keys(bucket)


def test_only_objects_that_vqadata_wrote_are_replaced(bucket, scenes):
    bucket.put_object(Key="foreign/notes.txt", Body=b"keep")
    with pytest.raises(vd.InputError, match="did not write it"):
        scenes.save("s3://bucket/foreign", overwrite=True)
    scenes.save("s3://bucket/dataset")
    bucket.put_object(Key="dataset/notes.txt", Body=b"keep")
    assert vd.load("s3://bucket/dataset").splits == scenes.splits
    changed = scenes.rename_splits({"validation": "test"})
    with pytest.raises(vd.InputError, match="--overwrite"):
        changed.save("s3://bucket/dataset")
    changed.save("s3://bucket/dataset", overwrite=True)
    assert "dataset/notes.txt" in list_keys(bucket)
    assert not any("validation" in key for key in list_keys(bucket))
    assert vd.load("s3://bucket/dataset").splits == changed.splits


def test_an_interrupted_upload_cannot_be_read_and_can_be_repeated(bucket, scenes, monkeypatch):
    put = s3.S3Prefix.put

    def put_or_interrupt(prefix, name, *arguments):
        byte_count = put(prefix, name, *arguments)
        if name == s3.UPLOAD_MARKER:
            raise KeyboardInterrupt
        return byte_count

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(s3.S3Prefix, "put", put_or_interrupt)
        scenes.save("s3://bucket/out")
    with pytest.raises(vd.InputError, match="has not finished"):
        vd.load("s3://bucket/out")
    changed = scenes.rename_splits({"validation": "test"})
    changed.save("s3://bucket/out")
    assert vd.load("s3://bucket/out").splits == changed.splits
    assert not any("validation" in key or "unfinished" in key for key in list_keys(bucket))


@pytest.mark.parametrize("path", ["rows.jsonl", "directory"])
def test_an_interrupted_export_leaves_the_previous_objects(bucket, scenes, monkeypatch, path):
    def copy_and_interrupt(source, destination, size):
        if ".jsonl" in getattr(source, "name", ""):
            destination.write(source.readline())
            raise KeyboardInterrupt
        destination.write(source.read())

    options = {"path": f"s3://bucket/{path}", "to": "jsonl", "images": False, "overwrite": True}
    vd.export(scenes, **options)
    previous_keys = list_keys(bucket)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(s3.shutil, "copyfileobj", copy_and_interrupt)
        vd.export(scenes, split="train", **options)
    assert list_keys(bucket) == previous_keys
    assert vd.load(options["path"]).splits == scenes.splits
    vd.export(scenes, split="train", **options)
    assert list(vd.load(options["path"]).splits) == ["train"]


def test_a_foreign_object_is_kept_and_a_stale_report_is_deleted(bucket, scenes, cli):
    scenes.save("s3://bucket/data")
    bucket.put_object(Key="data/mine.json", Body=b"keep")
    cli("baseline", "prior", "s3://bucket/data", "-o", "s3://bucket/data/mine.json", code=2)
    cli("audit", "s3://bucket/data", "--only", "priors", "--json", "s3://bucket/data/audit.json")
    scenes.save("s3://bucket/data", overwrite=True)
    assert bucket.Object("data/mine.json").get()["Body"].read() == b"keep"
    assert "data/audit.json" not in list_keys(bucket)


def test_a_changed_object_is_fetched_again_and_an_unchanged_one_is_not(bucket, monkeypatch):
    for answer in ("yes", "nay"):
        bucket.put_object(
            Key="t.csv", Body=pl.DataFrame({"question": "Is it?", "answer": answer}).write_csv()
        )
        assert vd.load("s3://bucket/t.csv").select("answer").item() == answer
    monkeypatch.delattr(s3.S3Prefix, "get")
    assert len(vd.load("s3://bucket/t.csv")) == 1


def test_invalid_urls_are_rejected(bucket, scenes):
    with pytest.raises(vd.InputError, match="s3://bucket/absent does not exist"):
        vd.load("s3://bucket/absent")
    with pytest.raises(vd.InputError, match="s3://no-such-bucket/out"):
        scenes.save("s3://no-such-bucket/out")
    with pytest.raises(vd.InputError, match="s3://BUCKET/KEY") as raised:
        vd.load("s3://key:secret@bucket/t.csv")
    assert "secret" not in str(raised.value)
