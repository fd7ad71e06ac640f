"""The checkpoints among a folder's files, by their names: single files, and sets of shards."""

import re
from dataclasses import dataclass, field

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.parts import parts_among
from tensorloupe.formats.discovery.tags import untagged
from tensorloupe.formats.readers import is_known
from tensorloupe.formats.shards import Index, files_of
from tensorloupe.system.errors import Error
from tensorloupe.tensor.names import natural_key

# Both in order of preference.
_USUAL_STEMS = (
    "(pytorch_|diffusion_pytorch_|tf_|flax_|open_clip_(pytorch_)?)?model",
    "consolidated",
    "adapter_model",
)
_SUFFIXES = (
    *("safetensors", "bin", "pt", "pth", "ckpt", "npz", "npy", "h5", "hdf5"),
    *("gguf", "onnx", "keras", "msgpack", "mts", "tflite", "pte", "mlmodel"),
)

_SUFFIX = re.compile(r"(?i)(?<=.)\.(pth?\.tar|weights\.(h5|json)|[^.]*)$")
_INDEX = re.compile(r"(?i)(.+)\.index(\.[^.]+)?\.json")
_SHARD = re.compile(r"(?i)(.+)[-_.]([0-9]{1,7})-of-([0-9]{1,7})((?:\..*)?)")
_DOCUMENT = re.compile(r"(?i)\.(jsonl?|md|txt|log|csv|ya?ml|py|png|jpe?g|jinja)$|tfevents")
_KERAS_SHARD = re.compile(r"_[0-9]{5}\.weights\.h5$")
_TRAINING_STATE = re.compile(
    r"(optim(izer)?|scheduler|scaler|rng_state|random_states|training_args|sampler)([-_][0-9]+)?"
    r"|.*_optim_states"  # DeepSpeed's.
    r"|.*\.evidence-[0-9]+"  # Ours, beside a recording.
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
    parsed: Index | None = field(default=None, compare=False)
    """Its index, which is too large to parse twice."""

    @property
    def stem(self) -> str:
        """Without its suffix, or both of them in `.pth.tar` and `.weights.h5`."""
        return _SUFFIX.sub("", self.plain_name)

    @property
    def parts(self) -> tuple[str, ...]:
        """The files that hold its tensors."""
        return self.shards or (self.file,)

    @property
    def opens_whole(self) -> bool:
        """Whether `file` leads to all of it. Any part of a split GGUF file does."""
        return self.indexed or not self.shards or self.file.lower().endswith(".gguf")


def find_candidates(folder: Folder) -> list[Candidate]:
    files = sorted((file for file in folder.files() if not file.startswith(".")), key=natural_key)
    indexes = [_indexed(folder, match) for file in files if (match := _INDEX.fullmatch(file))]
    taken = {file for index in indexes for file in (index.file, *index.shards)}
    keras = {file for file in files if file.endswith(".weights.json")}
    taken |= {f for f in files if _KERAS_SHARD.sub(".weights.json", f) in keras}
    indexes += (Candidate(file, file) for file in sorted(keras))
    taken |= parts_among(files)
    rest = [file for file in files if file not in taken]
    weights = [file for file in rest if suffix_rank(file) < len(_SUFFIXES)]
    # Beside an ONNX graph, files of other names are its external data.
    is_plain = any(has_usual_name(file) or file.lower().endswith(".onnx") for file in weights)
    if not indexes and not is_plain:
        rest = [file for file in rest if not file.endswith(".py")]  # Such as zero_to_fp32.py.
        if folder.is_remote:  # Each look is a request.
            rest = [file for file in rest if not _DOCUMENT.search(file)]
        folder.expect(file for file in rest if suffix_rank(file) == len(_SUFFIXES))
        weights = [f for f in rest if suffix_rank(f) < len(_SUFFIXES) or is_known(folder, f)]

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


def has_only_training_state(folder: Folder) -> bool:
    """Of the files directly in it. verl calls its loader's state data.pt."""
    return all(_is_training_state(c) or c.file == "data.pt" for c in find_candidates(folder))


def has_usual_name(file: str) -> bool:
    """Whether this is how Hugging Face's libraries name a model's weights, or a shard of them."""
    shard = _SHARD.fullmatch(file)
    return usual_rank(shard[1] + shard[4] if shard else file) is not None


def usual_rank(file: str) -> int | None:
    for rank, stem in enumerate(_USUAL_STEMS):
        # A variant starts with a letter: consolidated.01.pth and model.500.pt are something else.
        if re.fullmatch(rf"(?i){stem}(\.[a-z][^.]*)?\.({'|'.join(_SUFFIXES)})", file):
            return rank
    return None


def suffix_rank(file: str) -> int:
    suffix = file.rpartition(".")[2].lower() if "." in file else ""
    return _SUFFIXES.index(suffix) if suffix in _SUFFIXES else len(_SUFFIXES)


def _is_training_state(candidate: Candidate) -> bool:
    return _TRAINING_STATE.fullmatch(untagged(candidate.stem)) is not None


def _near(shard: str, present: set[str]) -> bool:
    return shard in present or "/" in shard


def _indexed(folder: Folder, match: re.Match[str]) -> Candidate:
    shards: tuple[str, ...] = ()
    fault, parsed = "", None
    try:
        with folder.peek(match[0]) as storage:
            index = Index.of(storage)
            files = files_of(storage.name, index.document, folder)
        shards, parsed = tuple(dict.fromkeys(files.values())), index
    except Error as error:
        fault = str(error)
    stem, dot, suffix = match[1].rpartition(".")
    plain_name = f"{stem}{match[2] or ''}{dot}{suffix}"
    return Candidate(match[0], plain_name, shards, indexed=True, fault=fault, parsed=parsed)


def _numbered(shards: list[re.Match[str]]) -> Candidate:
    """The set that files named like `model-00002-of-00005.bin` belong to, gaps included."""
    first = shards[0]
    files = {int(shard[2]): shard[0] for shard in shards}
    before, after = first[0][: first.start(2)], first[0][first.end(2) :]
    start = 0 if 0 in files else 1
    for number in range(start, start + int(first[3])):
        files.setdefault(number, f"{before}{number:0{len(first[2])}}{after}")
    return Candidate(first[0], first[1] + first[4], tuple(files[n] for n in sorted(files)))
