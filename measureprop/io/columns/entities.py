"""What an id column is named for: ``userId`` and ``from_user`` both name the entity ``user``."""

import re
import unicodedata

from measureprop.io.options import NodeTypePair

_ID_WORDS = "ids?|idx|index|key|name|no|nr|num|number|code|uuid|guid|[pfs]k|hash|symbol|node|vertex"
# Words for one endpoint of an edge, whose counterpart names the other: the pair is one entity.
_DIRECTION_WORDS = (
    "source|src|from|start|origin|orig|target|tgt|trg|dst|dest|destination|to|end|head|tail|subject|object|"
    "row|col|column|left|right|first|second|one|two|in|out|input|output|pre|post|old|new|before|after|"
    "upstream|downstream|home|away|white|black|winner|loser|sender|receiver|recipient|sending|receiving|"
    "originator|beneficiary|caller|cause|effect|debtor|creditor|debit|credit|predator|bait|prey|"
    "regulator|tf|ego|departure|arrival|pickup|dropoff|exporter|importer|hypernym|hyponym|resp|"
    "von|nach|quelle|ziel|de|vers|origen|origem|destino|origine|起点|终点|源|目标|источник|цель"
)
_LETTER_PAIRS = "ab|uv|ij|xy|pq|mn|lr|st|ds|rs|os|ht|ft|do"  # Each in alphabetical order.
_PEOPLE = "user|person|member|employee|emp|staff|author|actor|player|account|profile|customer|student"
_DOCUMENTS = "paper|article|publication|patent|doc|document|case|work|page|url|site|pmid|doi"
# Words for another node of the entity that the other column names, by the entities that they can refer to:
# a user's friend is a user, but a store's manager is not a store.
_RELATIVE_WORDS = {
    ".+": "neighbou?r|parent|child|ancestor|descendant|predecessor|successor|prev|previous|next|linked|"
    "adjacent|requires|broader|narrower|"
    "related|similar|other|peer|counterparty|alter|interactor|synonym|duplicate|matched|dependency|depends",
    _PEOPLE: "friend|follow(s|er|ee|ed|ing)|manager|supervisor|boss|reports|co(author|worker|star)|"
    "collaborator|mentioned|trusted|referrer|referred|connection",
    "user|person|member|employee": "partner|contact|mentor",
    _DOCUMENTS: "cit(es|ed|ing|ation)|ref|reference[ds]?|links?",
}
_ROLE_WORDS = "|".join([_DIRECTION_WORDS, *_RELATIVE_WORDS.values(), "[a-z]|by|on"])
_WORDS_ENDING_IN_ID = r".*(lipid|acid|oid|grid|liquid|fluid|plasmid|hybrid)|pmid|orcid|uuid|guid"
_NEO4J_ID_SPACE = re.compile(r":(?:START_|END_)?ID\s*\(([^()]+)\)", re.IGNORECASE)


def get_id_space(name: str) -> str | None:
    """Return the id space of a Neo4j column such as ``:START_ID(User)``, or None."""
    match = _NEO4J_ID_SPACE.search(unicodedata.normalize("NFKC", name))
    return match[1].strip() if match else None


def is_id_name(name: str) -> bool:
    """Return whether `name` ends in the word ``id``, as ``movieId`` and ``userid`` do."""
    return _split_words(name)[-1:] == ["id"]


def get_entity(name: str) -> str:
    """Return the entity that the column `name` refers to, or an empty string."""
    return "_".join(_remove_words(name, f"{_ID_WORDS}|{_ROLE_WORDS}"))


def is_named_for(name: str, type_name: str) -> bool:
    """Return whether the column `name` refers to the node type `type_name`, singular or plural."""
    entity, type_entity = (_get_subject(text).removesuffix("s") for text in (name, type_name))
    return entity == type_entity != ""


def get_entity_pair(source_name: str, target_name: str) -> NodeTypePair | None:
    """Return the entities of two endpoint columns, or None if the names are only directions.

    Examples
    --------
    >>> get_entity_pair("userId", "movieId"), get_entity_pair("user_id", "friend_id")
    (('user', 'movie'), ('user', 'user'))
    >>> get_entity_pair("payer", "payee") is None
    True
    """
    source, target = get_entity(source_name), get_entity(target_name)
    subjects = _get_subject(source_name), _get_subject(target_name)
    if source == target:
        letters = "".join(sorted(subjects))
        if len(letters) == 2 == len(set(subjects)) and not re.fullmatch(_LETTER_PAIRS, letters):
            return subjects  # Initials, as in u_id, m_id.
        return (source, target) if source else None
    if _are_roles_of_one_stem(*subjects):
        return None
    for entity, other_name in ((source, target_name), (target, source_name)):
        if _is_relative(other_name, entity):
            return entity, entity
    noun = source.rpartition("_")[2]
    has_ids = is_id_name(source_name) and is_id_name(target_name)
    if noun and noun == target.rpartition("_")[2] and (has_ids or noun in (source, target)):
        return noun, noun  # The other words are roles, as in PULocationID, DOLocationID.
    return subjects[0] or "node", subjects[1] or "node"


def _get_subject(name: str) -> str:
    """Return the entity of `name`, or else its role."""
    return get_entity(name) or "_".join(_remove_words(name, _ID_WORDS))


def _is_relative(name: str, entity: str) -> bool:
    """Return whether the column `name` has no entity, and refers to another node of `entity`."""
    return not get_entity(name) and any(
        re.fullmatch(entities, entity.rpartition("_")[2]) and re.fullmatch(words, word)
        for entities, words in _RELATIVE_WORDS.items()
        for word in _split_words(name)
    )


def _are_roles_of_one_stem(source: str, target: str) -> bool:
    """Return whether the names differ only by affixes, as ``rater, ratee`` and ``fromuser, touser`` do."""
    stems = {
        re.sub(r"^(source|src|from|target|dst|dest|to|citing|cited)|[ab]$", "", name)
        for name in (source, target)
    }
    roles = r"(?!employ)(\w{3,})(?:[eo]r|ator|ing)(_\w+|) \1e[ed]\2"  # An employer is not an employee.
    return len(stems) == 1 or any(
        re.fullmatch(roles, names) for names in (f"{source} {target}", f"{target} {source}")
    )


def _split_words(name: str) -> list[str]:
    """Split at punctuation, digits and changes of case. A type such as ``:int`` is dropped."""
    name = unicodedata.normalize("NFKC", name).partition(":")[0]
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).casefold()
    words = []
    for word in re.findall(r"[^\W\d_]+", name):
        has_id_suffix = len(word) > 3 and word.endswith("id") and not re.fullmatch(_WORDS_ENDING_IN_ID, word)
        words += [word[:-2], "id"] if has_id_suffix else [word]
    return words


def _remove_words(name: str, pattern: str) -> list[str]:
    return [word for word in _split_words(name) if not re.fullmatch(pattern, word)]
