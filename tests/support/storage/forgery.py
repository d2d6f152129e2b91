"""Writes backups with valid checksums by the format's description, sharing no code with the product."""

import hashlib
import json
import tarfile

ID = "20260101T000000000000Z-regular"
_TYPES = {"file": b"0", "hardlink": b"1", "symlink": b"2", "folder": b"5"}


def entry(path, kind="file", *, content=b"forged", target="", raw=None, **claims):
    """Return a line of the index and its bytes in the tar. `raw` and `claims` falsify one of them."""
    record = {"path": path, "type": kind, "mode": 0o777 if kind == "symlink" else 0o755, "uid": 0, "gid": 0}
    content = content if kind == "file" else b""
    if kind == "file":
        record.update(size=len(content), sha256=hashlib.sha256(content).hexdigest())
    elif target:
        record["target"] = target
    pax = {f"SCHILY.xattr.{name}": value for name, value in claims.get("xattrs", {}).items()}
    link = target[1:] if kind == "hardlink" else target
    if raw is None:
        raw = member(path[1:], _TYPES[kind], content, linkname=link, mode=record["mode"], pax_headers=pax)
    return {**record, **claims}, raw


def member(name, kind=b"0", content=b"forged", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode = kind, len(content), 0o755
    for field, value in fields.items():
        setattr(info, field, value)
    form = tarfile.PAX_FORMAT if kind in _TYPES.values() else tarfile.GNU_FORMAT
    return info.tobuf(form, "utf-8") + content + bytes(-len(content) % 512)


def directories(*paths):
    return [entry(path, "folder") for path in paths]


def tree(root, *entries, name="tree-1", **claims):
    """Return a tree of entries. Its root is a directory, unless an entry says otherwise."""
    top = [] if any(record and record["path"] == root for record, _raw in entries) else directories(root)
    return {"name": name, "root": root, "storage": "layer", **claims}, [*top, *entries]


def changes(name, *entries, **claims):
    reads = [[record["path"], False] for record, _raw in entries]
    return {"name": name, "root": None, "storage": "layer", "reads": reads, **claims}, list(entries)


def write(directory, parts, scope=None, **claims):
    directory.mkdir(parents=True)
    described = []
    for part, entries in parts:
        records = [record for record, _raw in entries if record]
        described.append({"entries": len(records), "bytes": sum(each.get("size", 0) for each in records), **part})
        name = part["name"].replace("/", "")
        (directory / f"{name}.tar").write_bytes(b"".join(raw for _record, raw in entries) + bytes(1024))
        (directory / f"{name}.index.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    manifest = {
        **dict.fromkeys(("created", "host", "container_id", "image_id", "digest"), "elsewhere"),
        "format": 2,
        "id": ID,
        "kind": "regular",
        "label": None,
        "transaction_id": None,
        "consistency": "cold",
        "identity": {"name": "elsewhere", "engine": "/elsewhere"},
        "scope": {"paths": ["/sandbox"], **(scope or {})},
        "parts": described,
        "outside": [],
        "skipped": [],
        **claims,
    }
    (directory / "manifest.json").write_text(json.dumps(manifest))
    (directory / "container.json").write_text("{}")
    return sign(directory)


def sign(directory):
    files = [file for file in sorted(directory.iterdir()) if file.name != "SHA256SUMS"]
    rows = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    (directory / "SHA256SUMS").write_text("".join(rows))
    return directory
