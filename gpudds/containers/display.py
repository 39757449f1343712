"""The text and HTML that describe a container. Neither reads any data."""

from collections.abc import Hashable, Mapping, Sequence
from html import escape
from typing import Any

from gpudds.runtime.sharded import Sharded

MOST_LISTED = 8
MOST_CHARACTERS = 40


def _clipped(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 3] + "..."


def _listed(items: Sequence[Any]) -> str:
    shown = [_clipped(str(item)) for item in items[:MOST_LISTED]]
    return ", ".join(shown) + f", and {len(items) - MOST_LISTED:,} more" * (len(items) > MOST_LISTED)


def _devices(sharded: Sharded) -> str:
    return _listed(list(dict.fromkeys(sharded.backend.devices[owner] for owner in sharded.owners)))


def text_summary(
    kind: str, facts: Mapping[str, Any], sharded: Sharded, names: Sequence[Hashable] | None = None
) -> str:
    """One line: `kind(fact=value, ..., shards=2, columns=[...], on cpu)`."""
    parts = [f"{name}={value}" for name, value in facts.items()] + [f"shards={len(sharded.sizes)}"]
    if names is not None:
        parts.append(f"columns=[{_listed(list(map(repr, names)))}]")
    return f"{kind}({', '.join(parts)}, on {_devices(sharded)})"


def html_summary(
    kind: str, facts: Mapping[str, Any], sharded: Sharded, names: Sequence[Hashable] | None = None
) -> str:
    """The same as a table for `_repr_html_`, with the shards' sizes. All text is escaped."""
    rows = {
        **facts,
        "shards": f"{len(sharded.sizes)} ({_listed(sharded.sizes)})",
        "devices": _devices(sharded),
        "backend": sharded.backend.name + " (closed)" * sharded.backend.closed,
        **({} if names is None else {"columns": _listed(list(names))}),
    }
    cells = "".join(
        f'<tr><th>{escape(name)}</th><td style="text-align: left">{escape(str(value))}</td></tr>'
        for name, value in rows.items()
    )
    # The classes keep a notebook from typesetting a name that has dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(kind)}</caption>{cells}</table>'
