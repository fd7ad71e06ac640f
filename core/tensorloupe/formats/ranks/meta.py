"""Meta's `consolidated.0N.pth`, one for each tensor rank, beside `params.json`."""

from tensorloupe.formats.common.configs import add_json
from tensorloupe.formats.common.contents import Contents, count_in
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.ranks.assembly import Assembly, by_name
from tensorloupe.formats.ranks.cuts import COLUMNS, COPIED, NORMS, ROWS, Cut, add_cut, cut_for
from tensorloupe.formats.ranks.layouts import META

_QUERY = "layers.0.attention.wq.weight"


def read(folder: Folder) -> Contents | None:
    found = [each for each in map(META.fullmatch, folder.files()) if each]
    files = {int(each[1]): each[0] for each in found}  # safetensors, where there are both.
    assembly = Assembly(folder, "Meta's layout")
    parts = assembly.read(files)
    contents, first = assembly.contents, next(iter(parts.values()))
    contents.metadata |= first.metadata
    add_json(contents, folder, "params.json", "params")
    shapes = {name: entry.array.shape for name, entry in first.entries.items()}
    rows, width = shapes[_QUERY] if len(shapes.get(_QUERY, ())) == 2 else (0, 0)
    heads = count_in(contents, "params.n_heads")
    queries = heads * count_in(contents, "params.head_dim") or width
    ranks = max(max(files) + 1, queries // rows if rows and not queries % rows else 0)
    if ranks == 1:
        return None
    assembly.expect(ranks, files)
    copies = max(1, ranks // count_in(contents, "params.n_kv_heads", ranks))
    # Llama 2 cuts its embedding along the width, and Llama 3 along the vocabulary.
    by_token = shapes.get("tok_embeddings.weight", ())[1:] == (width,)
    table = {
        NORMS: COPIED,
        r"rope\.freqs$": COPIED,
        r"^tok_embeddings\.weight$": (ROWS if by_token else COLUMNS) if width else None,
        r"^layers\..*attention\.w[kv]\.(weight|bias)$": Cut(0, copies=copies),
        r"^layers\..*(attention\.wq|feed_forward\.w[13])\.(weight|bias)$|^output\.weight$": ROWS,
        r"^layers\..*(attention\.wo|feed_forward\.w2)\.weight$": COLUMNS,
    }
    for name, entries in by_name(parts).items():
        held = [(rank, f"rank {rank}", entry.array) for rank, entry in entries.items()]
        add_cut(assembly, name, held, cut_for(name, table), ranks)
    return assembly.finish(ranks)
