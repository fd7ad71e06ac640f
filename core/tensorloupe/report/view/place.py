"""A tensor's place in its model, in words, for the terminal and for the window."""

from tensorloupe.anatomy.model import Model


def place_in(model: Model, name: str) -> dict[str, str]:
    """By label, as far as it is known. It reads nothing."""
    part, axes = model.part(name), model.axes(name)
    shape = model.snapshot.entries[name].array.shape
    fits = len(axes) == len(shape) and all(
        a.length in (0, n) for a, n in zip(axes, shape, strict=True)
    )
    known = {
        "role": part.role,
        "layer": part.layer if part.role else None,
        "expert": part.expert,
        **{f"axis {at}": axis for at, axis in enumerate(axes if fits else ())},
    }
    return {label: str(value) for label, value in known.items() if value is not None}
