"""A report on one split, as a page that needs no other file and runs no script."""

import base64
import importlib.resources
import io
from itertools import chain, repeat
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from tokenbeam.dataset.reader import Dataset
from tokenbeam.errors import printable
from tokenbeam.tools.losses import losses_of
from tokenbeam.tools.pairs import Review
from tokenbeam.tools.stats import Stats, token_counts
from tokenbeam.tools.trace import DocumentView

_COLOURS = ["#3b6fb6", "#e08a2e", "#3c9a6b", "#c4506a", "#8365b8", "#3aa3b5", "#a88a2c"]
_OTHERS = "#c3c8d0"
_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "svg.hashsalt": "tokenbeam",
}


def _chart() -> tuple[Figure, Any]:
    figure = Figure((5.4, 2.7), layout="constrained")
    return figure, figure.subplots()


def _image(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _histogram(stats: Stats) -> str:
    figure, axes = _chart()
    edges = np.unique(np.geomspace(stats.lengths[0], stats.lengths[-1] + 1, 48).round())
    axes.hist(
        stats.lengths, edges, weights=stats.length_counts, color=_COLOURS[0], edgecolor="white"
    )
    axes.set(xscale="log", xlabel="tokens in a document", ylabel="documents")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(which="minor", labelbottom=False)
    return _image(figure)


def _mix(stats: Stats, names: list[str]) -> str:
    """Its legend is the table of sources, so no text of the corpus enters the picture."""
    figure, axes = _chart()
    shares = np.array([[step[name] / step.total() for step in stats.steps] for name in names])
    shares = np.vstack([shares, 1 - shares.sum(axis=0)])
    along, colours = np.linspace(0, 1, len(stats.steps) + 1), [*_COLOURS[: len(names)], _OTHERS]
    axes.stackplot(along, np.hstack([shares, shares[:, -1:]]), colors=colours, step="post")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="position in the order", ylabel="share of tokens")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _image(figure)


def _is_marker(dataset: Dataset, id: int) -> bool:
    return id in (dataset.manifest.tokenizer.bos_id, dataset.manifest.tokenizer.eos_id)


def render(
    dataset: Dataset,
    stats: Stats,
    facts: list[tuple[str, str]],
    samples: list[DocumentView],
    review: Review,
) -> str:
    counts, unknown = token_counts(dataset), dataset.tokenizer.special.get("unk")
    if unknown and dataset.manifest.options.train_on and _is_marker(dataset, unknown.id):
        unknown = None  # among conversations, markers are counted with the text
    total = max(1, int(counts.sum()))
    commonest = [id for id in np.argsort(-counts, kind="stable")[:24].tolist() if counts[id]]
    sources = stats.sources.most_common(200)
    with matplotlib.rc_context(_STYLE):
        histogram = _histogram(stats)
        mix = _mix(stats, [name for name, _ in sources[: len(_COLOURS)]])
    colours = chain(_COLOURS, repeat(_OTHERS))
    environment = jinja2.Environment(
        autoescape=True, finalize=_printable_if_text, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"count": "{:,}".format, "share": "{:.2%}".format}
    page = importlib.resources.files("tokenbeam.tools").joinpath("report.html").read_text("utf-8")
    return environment.from_string(page).render(
        name=dataset.folder.rpartition("/")[2],
        dataset=dataset,
        stats=stats,
        facts=facts,
        histogram=histogram,
        mix=mix,
        sources=[(*source, colour) for source, colour in zip(sources, colours)],
        tokens=[(repr(dataset.decode([id])), id, counts[id] / total) for id in commonest],
        counted=total,
        unknown=counts[unknown.id] / total if unknown else None,
        samples=samples,
        losses=losses_of(dataset.folder, dataset.manifest),
        review=review,
    )


def _printable_if_text(value: object) -> object:
    return printable(value) if type(value) is str else value
