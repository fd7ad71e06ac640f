import lzma
import zipfile

import pytest

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 548105171\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (LFS, "Git LFS pointer, not the 548,105,171 bytes"),
        (LFS.replace(b"\n", b"\r\n"), "Git LFS pointer"),
        (b"\n<!doctype html><title>Sign\nin</title>", "HTML page (“Sign in”)"),
        (b"<?xml?><Error><Message>Request has expired</Message></Error>", "Request has expired"),
        (b'{"error":"Access to this model is restricted"}', "JSON document"),
        (b"Entry not found", "plain text, not a checkpoint: “Entry not found”"),
        (b"\x1b[2Jgone", "\\x1b[2Jgone"),
        pytest.param(bytes(100_000), "zero bytes in place of a header", id="zeros"),
        (b"\x40\x01\0\0", "only 4 bytes"),
        pytest.param(lzma.compress(b"weights"), "compressed with xz", id="xz"),
        (bytes(range(256)), "not in a known format"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_called_what_it_is(tmp_path, refused, data, cause):
    path = tmp_path / "model.safetensors"
    path.write_bytes(data)
    refused(path, cause)
    refused(tmp_path, cause)


def test_a_missing_path_is_named(tmp_path, refused):
    refused(tmp_path / "nowhere" / "model.pt", "does not exist")


def test_a_dangling_link_is_named_with_its_target(tmp_path, refused):
    (tmp_path / "model.safetensors").symlink_to("../blobs/abc")
    refused(tmp_path / "model.safetensors", "link to ../blobs/abc")
    refused(tmp_path, "link to ../blobs/abc")


def test_a_zip_of_other_things_says_what_it_holds(tmp_path, refused):
    with zipfile.ZipFile(tmp_path / "download", "w") as archive:
        archive.writestr("model.pt", b"x")
    refused(tmp_path / "download", "zip archive of model.pt")
