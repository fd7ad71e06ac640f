"""vLLM's sharded state. Its fused weights are taken apart again, under transformers' names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tensorloupe.formats.common.configs import add_configs
from tensorloupe.formats.common.contents import Contents, count_in
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.ranks.assembly import Assembly, part_of
from tensorloupe.formats.ranks.cuts import COLUMNS, COPIED, NORMS, ROWS, Cut, Held, add_cut, cut_for
from tensorloupe.formats.ranks.layouts import VLLM
from tensorloupe.tensor.arrays.lazy import LazyArray

_FUSED = re.compile(r"(.*\.)(qkv_proj|gate_up_proj)\.(weight|bias)")


def read(folder: Folder) -> Contents | None:
    files = {(int(m[1]), int(m[2])): m[0] for m in map(VLLM.fullmatch, folder.files()) if m}
    assembly = Assembly(folder, "vLLM")
    contents = assembly.contents
    add_configs(contents, folder)
    tensors: dict[str, list[tuple[int, str, LazyArray]]] = defaultdict(list)
    for (rank, _), part in assembly.read(dict(sorted(files.items()))).items():
        for name, entry in part.entries.items():
            tensors[name].append((rank, f"rank {rank}", entry.array))
    heads, channels = _setting(contents, "num_attention_heads"), _setting(contents, "hidden_size")
    width = (
        _setting(contents, "v_head_dim")
        or _setting(contents, "head_dim")
        or channels // (heads or 1)
    )
    outputs = (held[0][2].shape for name, held in tensors.items() if name.endswith("o_proj.weight"))
    columns = next(
        (shape[1] for shape in outputs if len(shape) == 2 and shape[1]), heads * width or 1
    )
    ranks = max(1 + max(rank for rank, _ in files), heads * width // columns)
    assembly.expect(ranks, (rank for rank, _ in files))
    most = 1 + max(part for _, part in files)
    for rank in {rank for rank, _ in files}:
        assembly.expect(most, (part for r, part in files if r == rank), "part", f" in rank {rank}")
    groups = _setting(contents, "num_key_value_heads") or heads
    keys = Cut(0, copies=max(1, ranks // (groups or ranks)))
    lengths = {"q": heads * width // ranks, "k": max(1, groups // ranks) * width}
    table = _table(contents, tensors, keys)
    for name, held in tensors.items():
        if apart := list(_apart(name, held, lengths, keys)):
            for each in apart:
                add_cut(assembly, *each, ranks)
        else:
            add_cut(assembly, name, held, cut_for(name, table), ranks)
    return assembly.finish(ranks)


def _setting(contents: Contents, key: str) -> int:
    return count_in(contents, f"config.{key}") or count_in(contents, f"config.text_config.{key}")


def _table(contents: Contents, tensors: Mapping[str, Held], keys: Cut) -> dict[str, Cut | None]:
    experts = _setting(contents, "num_local_experts") or _setting(contents, "num_experts")
    stacks = (held[0][2].shape[:1] for name, held in tensors.items() if name.endswith("w13_weight"))
    by_expert = next(stacks, None) != (experts or _setting(contents, "n_routed_experts"),)
    return {
        NORMS: COPIED,
        r"(mlp|moe)\.(gate|router|shared_expert_gate)\.|cos_sin_cache$|inv_freq$": COPIED,
        r"(embed_tokens|lm_head)\.weight$": Cut(0, length=_setting(contents, "vocab_size") or None),
        r"(o_proj|down_proj)\.weight$": COLUMNS,
        r"(o_proj|down_proj)\.bias$|(q_a_proj|kv_a_proj_with_mqa)\.weight$": COPIED,
        r"\.(q_proj|q_b_proj|kv_b_proj|up_proj)\.(weight|bias)$": ROWS,
        r"\.[kv]_proj\.(weight|bias)$": keys,
        r"experts\.w13_weight$": ROWS if by_expert else Cut(1, sections=2),
        r"experts\.w2_weight$": ROWS if by_expert else Cut(2),
    }


def _apart(
    name: str, held: Held, lengths: Mapping[str, int], keys: Cut
) -> Iterator[tuple[str, Held, Cut]]:
    if not (fused := _FUSED.fullmatch(name)) or len({each[2].shape for each in held}) > 1:
        return
    rows = held[0][2].shape[0] if held[0][2].shape else 0
    parts = [("gate", rows // 2, ROWS), ("up", rows // 2, ROWS)]
    if fused[2] == "qkv_proj":
        parts = [("q", lengths["q"], ROWS), ("k", lengths["k"], keys), ("v", lengths["k"], keys)]
    at = 0
    for role, length, cut in parts if rows and sum(each[1] for each in parts) == rows else ():
        own = [(number, rank, part_of(array, 0, at, length)) for number, rank, array in held]
        yield f"{fused[1]}{role}_proj.{fused[3]}", own, cut
        at += length
