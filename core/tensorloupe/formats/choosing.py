"""Which of a folder's files are the model.

Names only choose among the files. What a chosen file is, its content decides.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from tensorloupe.formats import limits
from tensorloupe.formats.contents import Contents
from tensorloupe.formats.diagnosis import listed
from tensorloupe.formats.documents import read_json
from tensorloupe.formats.folder import Folder
from tensorloupe.formats.readers import folder_reader_for, read_file, read_whole_folder, reader_for
from tensorloupe.formats.shards import read_shards, shards_of
from tensorloupe.formats.tags import has_precision, step_of, untagged
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.names import natural_key

# Both in order of preference.
_USUAL_STEMS = (
    "(pytorch_|diffusion_pytorch_|tf_|flax_|open_clip_(pytorch_)?)?model",
    "consolidated",
    "adapter_model",
)
_SUFFIXES = (
    *("safetensors", "bin", "pt", "pth", "ckpt", "npz", "npy", "h5", "hdf5"),
    *("gguf", "onnx", "keras", "msgpack", "mts"),
)

_SUFFIX = re.compile(r"(?i)(?<=.)\.(pth?\.tar|weights\.(h5|json)|[^.]*)$")
_INDEX = re.compile(r"(?i)(.+)\.index(\.[^.]+)?\.json")
_SHARD = re.compile(r"(.+)[-_.]([0-9]{1,7})-of-([0-9]{1,7})((?:\..*)?)")
_DOCUMENT = re.compile(r"(?i)\.(jsonl?|md|txt|log|csv|ya?ml|py|png|jpe?g|jinja)$|tfevents")
_KERAS_SHARD = re.compile(r"_[0-9]{5}\.weights\.h5$")
_TRAINING_STATE = re.compile(
    r"(optim(izer)?|scheduler|scaler|rng_state|random_states|training_args|sampler)([-_][0-9]+)?"
    r"|.*_optim_states"  # DeepSpeed's.
)


@dataclass(frozen=True, slots=True)
class Candidate:
    """One checkpoint among a folder's files."""

    file: str
    """Its only file, its index, or its first shard."""
    plain_name: str
    """What it would be called as a single file."""
    shards: tuple[str, ...] = ()
    indexed: bool = False
    fault: str = ""
    """Why its index cannot be read."""

    @property
    def stem(self) -> str:
        """Without its suffix, or both of them in `.pth.tar` and `.weights.h5`."""
        return _SUFFIX.sub("", self.plain_name)

    @property
    def opens_whole(self) -> bool:
        """Whether `file` leads to all of it. Any part of a split GGUF file does."""
        return self.indexed or not self.shards or self.file.lower().endswith(".gguf")


def has_usual_name(file: str) -> bool:
    """Whether this is how Hugging Face's libraries name a model's weights, or a shard of them."""
    shard = _SHARD.fullmatch(file)
    return _usual_rank(shard[1] + shard[4] if shard else file) is not None


def read_folder(folder: Folder) -> Contents | None:
    """The model in a folder, or None if it holds no weights."""
    if reader := folder_reader_for(folder):
        return read_whole_folder(reader, folder)
    candidates = find_candidates(folder)
    if not candidates:
        return None
    chosen = _choose(folder, candidates)
    if chosen.opens_whole:
        parts = () if chosen.indexed else chosen.shards
        first = next((part for part in parts if _is_known(folder, part)), chosen.file)
        contents = read_file(folder.open(first), folder)
    else:
        contents = read_shards(folder.name, folder, dict.fromkeys(chosen.shards, ()))
    rest = [candidate for candidate in candidates if candidate is not chosen]
    for fault in filter(None, (candidate.fault for candidate in rest)):
        contents.inform("index", f"{fault} The folder was read without it.")
    model, step = untagged(chosen.stem), step_of(chosen.stem)
    later = [c for c in rest if untagged(c.stem) == model and step_of(c.stem) > step]
    if broken := [c.file for c in later if not _is_readable(folder, c)]:
        contents.inform(
            "step", f"{folder.name} holds a later step that cannot be read: {listed(broken)}."
        )
    contents.taken, contents.others = [chosen.file], _sources_among(folder, rest)
    return contents


def sources_in(folder: Folder) -> list[str]:
    """The files that each open one of the folder's checkpoints."""
    return _sources_among(folder, find_candidates(folder))


def _sources_among(folder: Folder, candidates: list[Candidate]) -> list[str]:
    folder.expect(c.shards[0] if c.shards else c.file for c in candidates)
    return [c.file for c in candidates if c.opens_whole and not c.fault and _is_readable(folder, c)]


def find_candidates(folder: Folder) -> list[Candidate]:
    files = sorted((file for file in folder.files() if not file.startswith(".")), key=natural_key)
    indexes = [_indexed(folder, match) for file in files if (match := _INDEX.fullmatch(file))]
    taken = {file for index in indexes for file in (index.file, *index.shards)}
    keras = {file for file in files if file.endswith(".weights.json")}
    taken |= {f for f in files if _KERAS_SHARD.sub(".weights.json", f) in keras}
    indexes += (Candidate(file, file) for file in sorted(keras))
    rest = [file for file in files if file not in taken]
    weights = [file for file in rest if _suffix_rank(file) < len(_SUFFIXES)]
    # Beside an ONNX graph, files of other names are its external data.
    is_plain = any(has_usual_name(file) or file.lower().endswith(".onnx") for file in weights)
    if not indexes and not is_plain:
        if folder.is_remote:  # Each look is a request.
            rest = [file for file in rest if not _DOCUMENT.search(file)]
        folder.expect(file for file in rest if _suffix_rank(file) == len(_SUFFIXES))
        weights = [f for f in rest if _suffix_rank(f) < len(_SUFFIXES) or _is_known(folder, f)]

    found: list[Candidate] = []
    groups: dict[tuple[str, str, str], list[re.Match[str]]] = {}
    for file in weights:
        if (shard := _SHARD.fullmatch(file)) and int(shard[3]) <= limits.TENSORS:
            groups.setdefault((shard[1], shard[3], shard[4]), []).append(shard)
        else:
            found.append(Candidate(file, file))
    # Downloading "*.json" brings the index of a format whose shards were left behind.
    present = set(files)
    idle = [i for i in indexes if i.shards and not any(_near(s, present) for s in i.shards)]
    found += [index for index in indexes if index not in idle]
    found += map(_numbered, groups.values())
    models = [candidate for candidate in found if not _is_training_state(candidate)]
    return models or idle or found


def _is_training_state(candidate: Candidate) -> bool:
    return _TRAINING_STATE.fullmatch(untagged(candidate.stem)) is not None


def _near(shard: str, present: set[str]) -> bool:
    return shard in present or "/" in shard


def _indexed(folder: Folder, match: re.Match[str]) -> Candidate:
    shards: tuple[str, ...] = ()
    fault = ""
    try:
        with folder.peek(match[0]) as storage:
            shards = tuple(shards_of(storage.name, read_json(storage)))
    except Error as error:
        fault = str(error)
    stem, dot, suffix = match[1].rpartition(".")
    plain_name = f"{stem}{match[2] or ''}{dot}{suffix}"
    return Candidate(match[0], plain_name, shards, indexed=True, fault=fault)


def _numbered(shards: list[re.Match[str]]) -> Candidate:
    """The set that files named like `model-00002-of-00005.bin` belong to, gaps included."""
    first = shards[0]
    files = {int(shard[2]): shard[0] for shard in shards}
    before, after = first[0][: first.start(2)], first[0][first.end(2) :]
    start = 0 if 0 in files else 1
    for number in range(start, start + int(first[3])):
        files.setdefault(number, f"{before}{number:0{len(first[2])}}{after}")
    return Candidate(first[0], first[1] + first[4], tuple(files[n] for n in sorted(files)))


def _choose(folder: Folder, candidates: list[Candidate]) -> Candidate:
    """The best form of the model, or an `Error` if the candidates may be different models."""
    usual = [(rank, c) for c in candidates if (rank := _usual_rank(c.plain_name)) is not None]
    if usual:
        best = min(rank for rank, _ in usual)
        forms = [candidate for rank, candidate in usual if rank == best]
    else:
        forms = [c for c in candidates if _is_readable(folder, c)] or candidates[:1]
        # llama.cpp keeps a model's vision projector and importance matrix beside it.
        forms = [c for c in forms if not re.search("(?i)mmproj|^imatrix", c.file)] or forms
        if len({untagged(candidate.stem) for candidate in forms}) > 1:
            raise Error(
                f"{folder.name} holds {len(forms):,} separate checkpoints; "
                f"choose one of them: {listed([candidate.file for candidate in forms])}."
            )
        latest = max(step_of(candidate.stem) for candidate in forms)
        forms = [candidate for candidate in forms if step_of(candidate.stem) == latest]
    folder.expect(file for form in forms for file in form.shards or (form.file,))
    return min(
        forms,
        key=lambda candidate: (
            not _is_readable(folder, candidate),
            bool(usual) and "." in candidate.stem,  # A variant, such as model.fp16.safetensors.
            has_precision(candidate.stem),
            _suffix_rank(candidate.plain_name),
            candidate.indexed and not candidate.shards,
            -_size(folder, candidate) if len(forms) > 1 else 0,  # The least quantized.
        ),
    )


def _size(folder: Folder, candidate: Candidate) -> int:
    total = 0
    for file in candidate.shards or (candidate.file,):
        with suppress(Error), folder.peek(file) as storage:
            total += storage.size
    return total


def _usual_rank(file: str) -> int | None:
    for rank, stem in enumerate(_USUAL_STEMS):
        # A variant starts with a letter: consolidated.01.pth and model.500.pt are something else.
        if re.fullmatch(rf"(?i){stem}(\.[a-z][^.]*)?\.({'|'.join(_SUFFIXES)})", file):
            return rank
    return None


def _suffix_rank(file: str) -> int:
    suffix = file.rpartition(".")[2].lower() if "." in file else ""
    return _SUFFIXES.index(suffix) if suffix in _SUFFIXES else len(_SUFFIXES)


def _is_readable(folder: Folder, candidate: Candidate) -> bool:
    return any(_is_known(folder, file) for file in candidate.shards or (candidate.file,))


def _is_known(folder: Folder, file: str) -> bool:
    with suppress(Error), folder.peek(file) as storage:
        return reader_for(storage) is not None
    return False
