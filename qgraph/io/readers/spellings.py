"""The ranked table of column spellings. Spellings in one string rank equally."""

import re
from collections.abc import Sequence

# These mean "relation" in other languages. They rank last, as an English name beside one is meant.
FOREIGN_RELATIONS = (
    "beziehung prädikat relación relacion predicado prédicat relação relazione predicato relatie "
    "relacja отношение связь предикат 关系 關係 谓语 関係 述語 관계"
)
# Ends come in pairs, since beside src and dst a lone `source` says where the fact came from.
_ENDS = (
    "head/tail subject/object subj/obj sub/obj startid/endid startnode/endnode",
    "source/target source/destination source/dest src/dst src/dest src/tgt from/to "
    "node1/node2 entity1/entity2",
    # With these rank gene_a/gene_b, and a head with another's tail.
    "start/end h/t s/o x/y subjekt/objekt sujet/objet sujeto/objeto sujeito/objeto "
    "soggetto/oggetto субъект/объект 头实体/尾实体 主语/宾语 主語/目的語",
)
_RELATIONS = (
    "relation predicate relationship",
    "rel pred property interaction metaedge verb edgetype edgelabel edgename linktype",
    "type label",
    "edge link r p",
    FOREIGN_RELATIONS,
)
# These may follow a spelling. An index is unique in its table, while an id may not be.
_ENDINGS = ("", "type", "index idx", "id uid key uri iri curie", "name", "label")
# Neo4j and Neptune mark their own columns, to tell them from properties with the same name.
_RESERVED = {
    "_start": "startid",
    "_end": "endid",
    "_type": "predicate",
    ":type": "predicate",
    "~label": "predicate",
    ":label": "class",
}
LABELS = ("name", "entityname", "label", "entitylabel", "title")
KINDS = [
    whose + word
    for word in ("kind", "type", "category", "class", "labels")
    for whose in ("", "node", "entity")
]
KEYS = ("id", "identifier", "qid", "mid", "iri", "uri", "key", "entity", "node", "name")
_ZEROS = r"([.,]0*)?(e[-+]?0+)?"
YES = rf"\+?1{_ZEROS}|true|t|yes|y"
NO = rf"(0|-1){_ZEROS}|false|f|no|n"
TRUTHS = re.compile("label|y|holds|exists|(ground)?truth(value)?|(is)?(true|correct)|isvalid")
DENIALS = re.compile("(is)?(negated|false)|negation|isnegative")
DECISIONS = re.compile("(review(er)?|final)?(decision|verdict)")
# These hold decisions only if their cells say so: a review may be a text, and a judgement a date.
REVIEWS = re.compile("review(status|result|outcome)?|judge?ment|(is)?accept(ed)?")
NO_RELATIONS = re.compile(
    r"weight|score|value|count|distance|cost|confidence|probability|time|timestamp|date|year"
    r"|(edge|link|row)?(id|index)|unnamed\d+"
)


def _ranks(table: Sequence[str]) -> dict[str, int]:
    return {word: rank for rank, words in enumerate(table) for word in words.split(" ")}


def _any_of(words: Sequence[str] | dict[str, int]) -> str:
    return "|".join(sorted(words, key=len, reverse=True))


_PAIRS = {tuple(pair.split("/")): rank for pair, rank in _ranks(_ENDS).items()}
_RELATION_RANKS, _ENDING_RANKS = _ranks(_RELATIONS), _ranks(_ENDINGS)
_END = f"((?:entity|node)?({_any_of([e for e in _ENDING_RANKS if e != 'type'])}))"
_HEAD, _TAIL = (
    re.compile(f"({_any_of([pair[side] for pair in _PAIRS])}){_END}") for side in (0, 1)
)
_NUMBERED = re.compile(rf"(\D+?[1a]){_END}")
_RELATION = re.compile(f"({_any_of(_RELATION_RANKS)})({_any_of(_ENDING_RANKS)})")
_KEYED = re.compile(f"(.+?)(?:{_any_of(' '.join(_ENDINGS[2:4]).split())})?")
_LOWEST = len(_ENDS) - 1


def spell(header: Sequence[str]) -> list[str]:
    """Each column's name without case, punctuation, or Neo4j's types and id spaces.

    >>> spell(["Head ID", ":START_ID(Film)", "film:ID", "since:int", "_type"])
    ['headid', 'startid', 'id', 'since', 'predicate']
    """

    def word(cell: str) -> str:
        cell = cell.strip().casefold()
        if own := re.fullmatch(r"\w*(:(?:start_id|end_id|id))(\(.*\))?", cell):
            cell = own[1]
        cell = re.sub(r":(string|int|long|float|double|boolean)$", "", cell)
        return _RESERVED.get(cell) or re.sub(r"[\W_]", "", cell)

    return [word(cell[:200]) for cell in header]


def sides(words: Sequence[str]) -> tuple[list[int], list[int]]:
    """The columns spelt like a head, and those spelt like a tail. A lone x or y is neither."""
    heads, tails = (
        [i for i, word in enumerate(words) if (m := side.fullmatch(word)) and m[1] not in "xy"]
        for side in (_HEAD, _TAIL)
    )
    return heads, tails


def ends(words: Sequence[str]) -> list[tuple[int, int]]:
    """The pairs of columns that fit the head and the tail best."""
    found = []  # Each entry has a pair's rank, spelling, rank of its ending, and columns.
    for i, word in enumerate(words):
        partners = {}
        if match := _HEAD.fullmatch(word):
            partners = {tail: rank for (head, tail), rank in _PAIRS.items() if head == match[1]}
        elif match := _NUMBERED.fullmatch(word):
            partners = {match[1][:-1] + {"1": "2", "a": "b"}[match[1][-1]]: _LOWEST}
        for tail, rank in partners.items():
            assert match
            found += [
                (rank, (match[1], tail), _ENDING_RANKS[match[3]], (i, j))
                for j, other in enumerate(words)
                if other == tail + match[2]
            ]
    heads, tails = sides(words)
    if len(heads) == len(tails) == 1:
        found.append((_LOWEST, ("", ""), 0, (heads[0], tails[0])))
    best = min((rank for rank, *_ in found), default=_LOWEST)
    found = sorted((entry for entry in found if entry[0] == best), reverse=True)
    endings = {spelling: ending for _, spelling, ending, _ in found}
    return sorted({at for _, spelling, ending, at in found if ending == endings[spelling]})


def relations(words: Sequence[str]) -> dict[int, tuple[int, int]]:
    """The columns spelt like a relation, with the ranks of the spelling and of its ending."""
    return {
        i: (_RELATION_RANKS[match[1]], _ENDING_RANKS[match[2]])
        for i, word in enumerate(words)
        if (match := _RELATION.fullmatch(word)) and not NO_RELATIONS.fullmatch(word)
    }


def companion(words: Sequence[str], column: int) -> int | None:
    """The column that labels ``column``, as ``subject_name`` does ``subject_id``."""
    stem = _KEYED.fullmatch(words[column])
    spellings = [stem[1] + ending for ending in ("name", "label")] if stem else []
    return next((words.index(word) for word in spellings if word in words), None)
