"""Writes reference.md from the docstrings and the commands' help: ``python docs/reference.py``."""

import doctest
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path

import griffe
import typer

from qgraph.cli import app
from qgraph.cli.reading import READING_OPTIONS
from qgraph.io.download import EMBEDDED
from qgraph.limits import TIMEOUT

PAGE = Path(__file__).with_suffix(".md")

SECTIONS = {
    "Graphs": ["KnowledgeGraph", "kg.vocabulary.Vocabulary", "kg.vocabulary.Names"],
    "Models": ["train", "training.settings.Settings", "Model"],
    "What a model returns": [
        *(f"asking.answers.{name}" for name in ("Answers", "Answer", "Witness", "Edge", "Reason")),
        "asking.plans.QueryPlan",
        "asking.reasons.Rule",
        *(f"survey.results.{name}" for name in ("Edges", "Neighbours", "Neighbour")),
        "kg.values.Literal",
    ],
    "Batches": ["QueryBatch", "query.batch.QueryData", "transforms.*"],
    "Evaluation": [
        "evaluate",
        "benchmark.report.Report",
        "benchmark.report.EdgeReport",
        "evaluate_links",
        "benchmark.links.LinkReport",
        "Benchmark",
        "benchmark.queries.QuerySet",
        "benchmark.sampler.sample",
    ],
    "Modules": ["nn.*"],
    "Training networks": ["networks.*"],
    "Importing": ["importers.*"],
    "Drawing": ["viz.*"],
    "Contract checks": ["testing.*"],
    "Errors": ["QGraphError", "DataError", "QueryError", "ModelError"],
}
"""Paths below ``qgraph``. A ``*`` stands for the module's ``__all__``."""

INTERNAL = {
    "Answer": "fields",
    "BetaE": "terms",
    "Conjunctions": "forward",
    "Edge": "lines",
    "Edges": "columns shown",
    "FuzzyLMPNN": "encode score",
    "LMPNN": "embed",
    "MessageFunction": "inputs",
    "Model": "of",
    "Names": "ambiguity candidates is_rdf",
    "Neighbours": "columns shown",
    "QueryBatch": "from_groups get_example num_graphs op_parent ptr to_data_list to_dict",
    "QueryData": "op_parent to_dict",
    "Reason": "lines",
    "Settings": "completed",
    "TowardsAnswer": "forward",
    "Var2VecConv": "ground message",
    "Vocabulary": "relation_label",
}
"""The members that qgraph, torch or PyG call, and users do not."""

EXAMPLE_AT = {"Model.load": "Model.save", "Rule": "Model.rules", "Settings": "qgraph.train"}
"""Calls whose example is that of another."""

DEFAULTS = {"EMBEDDED": repr(EMBEDDED.name), "TIMEOUT": TIMEOUT}

INTRODUCTION = """\
# Reference

<!-- fmt:off -->

`python docs/reference.py` writes this page from the docstrings, whose examples run as tests. They
leave out the imports of `torch`, of `torch.nn` and of the names that are described here. Tensor
shapes stand in square brackets. New users should start with the [tutorial](tutorial.md).
"""


@cache
def package() -> griffe.Module:
    return griffe.load("qgraph", search_paths=[PAGE.parents[1]])


def objects(section: str) -> Iterator[tuple[str, griffe.Object]]:
    """The section's functions and classes with their titles, each class before its methods."""
    for entry in SECTIONS[section]:
        module, _, last = f"qgraph.{entry}".rpartition(".")
        for name in import_module(module).__all__ if last == "*" else [last]:
            found = package()[f"{module}.{name}".removeprefix("qgraph.")]
            found = found.final_target if found.is_alias else found
            if found.is_attribute:
                continue
            exported = module == "qgraph" or last == "*" or found.is_function
            yield f"{module}.{name}" if exported else name, found
            yield from ((f"{name}.{m.name}", m) for m in members(found) if m.is_function)


def members(owner: griffe.Object) -> list[griffe.Object]:
    """A class's public members, with those of any base class that has no entry of its own."""
    if not owner.is_class:
        return []
    hidden = INTERNAL.get(owner.name, "").split()
    bases = [base for base in owner.mro() if base.name not in import_module("qgraph.nn").__all__]
    documented = {name for base in owner.mro() if base not in bases for name in base.members}
    found = dict(owner.members)
    for base in bases:
        found |= {name: member for name, member in base.members.items() if name not in found}
    return [
        member
        for name, member in found.items()
        if name[0] != "_" and name not in hidden and (member.docstring or name not in documented)
    ]


def sections(call: griffe.Object) -> list[griffe.DocstringSection]:
    """The parsed docstring, with Sphinx's formulas, roles and literals in GitHub's spelling."""
    text = re.sub(r"\.\. math::\n((?:    .*\n?)+)", r"$$\n\1$$\n", call.docstring.value)
    text = re.sub(r":math:`(.*?)`", r"$\1$", text)
    text = re.sub(r":\w+:`(?:~[\w.]*\.)?(.*?)`", r"`\1`", text).replace("``", "`")
    # Several arguments may share a description. Without spaces, griffe keeps all their names.
    text = re.sub(r"(?m)(?<=^    )\w+(, \w+)+:", lambda names: names[0].replace(" ", ""), text)
    return griffe.Docstring(text).parse("google", warnings=False, returns_multiple_items=False)


def bullet(names: str, text: str) -> str:
    """One line. ``names`` may be several, with commas between them."""
    label = ", ".join(f"`{name.strip()}`" for name in names.split(","))
    return f"- {label}: {' '.join(text.split())}" if text else f"- {label}"


def prose(text: str) -> Iterator[str]:
    """Paragraphs and formulas, and then any doctest as a block of code."""
    parts = doctest.DocTestParser().parse(text)
    if words := "".join(part for part in parts if isinstance(part, str)).strip():
        yield words
    if examples := [part for part in parts if isinstance(part, doctest.Example)]:
        lines = (
            ">>> " + e.source.rstrip().replace("\n", "\n... ") + "\n" + e.want for e in examples
        )
        yield f"```pycon\n{''.join(lines)}```"


def signature(title: str, call: griffe.Object) -> Iterator[str]:
    """Without types, which the descriptions give. A class has one if users call it."""
    if call.is_class and not ("__init__" in call.members and "Args:" in call.docstring.value):
        return
    kinds, cells = griffe.ParameterKind, []
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    for parameter in call.parameters:
        if parameter.kind is kinds.keyword_only and "*" not in cells:
            cells.append("*")
        if parameter.kind in stars:
            cells.append(stars[parameter.kind] + parameter.name)
        elif parameter.name not in ("self", "cls"):
            default = DEFAULTS.get(str(parameter.default), parameter.default)
            cells.append(parameter.name + f"={default}" * (not parameter.required))
    text = textwrap.fill(f"{title}({', '.join(cells)})", 100, subsequent_indent="    ")
    yield f"```python\n{text}\n```"


def describe(title: str, call: griffe.Object) -> Iterator[str]:
    """The blocks of one entry, with its example last."""
    yield f"{'####' if call.parent.is_class else '###'} {title}"
    yield from signature(title, call)
    blocks, attributes = [], {}
    for section in sections(call):
        match section.kind.value:
            case "text":
                blocks += prose(section.value)
            case "admonition":
                blocks += prose(section.value.description)
            case "parameters" | "other parameters":
                blocks.append("\n".join(bullet(p.name, p.description) for p in section.value))
            case "attributes":
                attributes = {a.name: a.description for a in section.value}
            case "returns" | "yields":
                text = " ".join(section.value[0].description.split())
                blocks.append(f"**{section.kind.value.capitalize()}:** {text}")
            case "raises":
                lines = (
                    bullet(str(error.annotation), error.description) for error in section.value
                )
                blocks += ["**Raises:**", "\n".join(lines)]
            case other:
                raise ValueError(f"{title} has a section of the kind {other}")
    attributes |= {
        m.name: sections(m)[0].value.split("\n\n")[0] if m.docstring else ""
        for m in members(call)
        if m.is_attribute and (m.docstring or "property" in m.labels)
    }
    if attributes:
        blocks += ["**Attributes:**", "\n".join(bullet(*item) for item in attributes.items())]
    yield from sorted(blocks, key=lambda block: block.startswith("```"))
    if other := EXAMPLE_AT.get(title):
        yield f"[`{other}`](#{anchor(other)}) has an example."


def anchor(heading: str) -> str:
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def option(parameter) -> str:
    """A command's argument or option, with its help and any default that the help lacks."""
    names, text = ", ".join(parameter.opts + parameter.secondary_opts), parameter.help or ""
    if parameter.param_type_name == "argument":
        names = parameter.name.upper()
    if parameter.required:
        text += " Required."
    elif parameter.default is True:
        text += f" [default: {parameter.opts[0]}]"
    elif parameter.default is not None and parameter.default is not False:
        text += f" [default: {parameter.default}]"
    return bullet(names, re.sub(r"\[default: (.*)\]", r"Default: \1.", text))


def commands() -> Iterator[str]:
    found, reading = typer.main.get_command(app).commands, {}
    yield "`python -m qgraph` is `qgraph`, and every command has `--help`."
    for name, command in found.items():
        shared = {p.name: p for p in command.params if p.name in READING_OPTIONS}
        reading |= shared
        lines = [option(parameter) for parameter in command.params if parameter.name not in shared]
        lines += ["- The [options for reading](#options-for-reading)"] * bool(shared)
        example = command.epilog.splitlines()[-1].strip()
        yield from (f"### qgraph {name}", command.help, "\n".join(lines), f"```sh\n{example}\n```")
    yield from ("### Options for reading", "\n".join(map(option, reading.values())))


def page() -> str:
    blocks, contents = [], []
    for section in SECTIONS:
        found = list(objects(section))
        titles = [title for title, call in found if not call.parent.is_class]
        links = ", ".join(f"[{title.rpartition('.')[2]}](#{anchor(title)})" for title in titles)
        contents.append(f"- [{section}](#{anchor(section)}): {links}")
        blocks += [f"## {section}", *(block for entry in found for block in describe(*entry))]
    contents.append("- [Commands](#commands)")
    blocks = [INTRODUCTION.strip(), "\n".join(contents), *blocks, "## Commands", *commands()]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
