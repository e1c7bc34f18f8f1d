"""Text. Positions count characters from 1."""

from __future__ import annotations

from transform_core import limits
from transform_core.expressions.expression import FAIL
from transform_core.expressions.functions.signature import BAD_ARGUMENT, Function

TOO_LONG = f"the result would be over the limit of {limits.BUILT_TEXT // limits.MIB} MiB"


def bounded(size: str, sql: str, limit: int = limits.BUILT_TEXT, type_: str = "VARCHAR") -> str:
    """Fails instead of building a huge value from a small record."""
    return f"CASE WHEN {size} > {limit} THEN {FAIL.format(type_)} ELSE {sql} END"


_MASKED = (
    r"regexp_replace(regexp_replace(regexp_replace(regexp_replace({}, '[^\pL\pN]', '-', 'g'), "
    r"'[^\p{{{{Lu}}}}\pN-]', 'x', 'g'), '\p{{{{Lu}}}}', 'X', 'g'), '\pN', 'n', 'g')"
)
_GROWTH = "(strlen({0}) - strlen(replace({0}, {1}, ''))) // greatest(strlen({1}), 1) * (strlen({2}) - strlen({1}))"

# fmt: off
FUNCTIONS = [
    Function("LOWER|LCASE(text VARCHAR) VARCHAR", "In lower case.", "LOWER('Oak') → \"oak\""),
    Function("UPPER|UCASE(text VARCHAR) VARCHAR", "In upper case.", "UPPER('Oak') → \"OAK\""),
    Function("INITCAP(text VARCHAR) VARCHAR", "Each word with a capital first letter.",
             "INITCAP('red OAK') → \"Red Oak\"",
             "array_to_string(list_transform(string_split({0}, ' '), lambda w: upper(w[1]) || lower(w[2:])), ' ')"),
    Function("LENGTH|LEN|CHAR_LENGTH(text VARCHAR) BIGINT", "The number of characters.", "LENGTH('élan') → 4"),
    Function("STRLEN|OCTET_LENGTH(text VARCHAR) BIGINT", "The number of bytes in UTF-8.", "STRLEN('élan') → 5"),
    Function("CONCAT(value TEXT...) VARCHAR", "The values joined, skipping NULL. `||` gives NULL instead.",
             "CONCAT('a', NULL, 1) → \"a1\""),
    Function("CONCAT_WS(separator VARCHAR, value TEXT...) VARCHAR", "The values joined by a separator, skipping NULL.",
             "CONCAT_WS('-', 'a', NULL, 'b') → \"a-b\""),
    Function("SUBSTRING|SUBSTR(text VARCHAR, start BIGINT, length BIGINT?) VARCHAR", "A part of the text.",
             "SUBSTRING('willow', 2, 3) → \"ill\"", fails=BAD_ARGUMENT),
    Function("LEFT(text VARCHAR, count BIGINT) VARCHAR", "The first characters.", "LEFT('willow', 4) → \"will\"",
             fails=BAD_ARGUMENT),
    Function("RIGHT(text VARCHAR, count BIGINT) VARCHAR", "The last characters.", "RIGHT('willow', 3) → \"low\"",
             fails=BAD_ARGUMENT),
    Function("TRIM(text VARCHAR, characters VARCHAR?) VARCHAR", "Without spaces, or those characters, at either end.",
             "TRIM('  elm ') → \"elm\""),
    Function("LTRIM(text VARCHAR, characters VARCHAR?) VARCHAR", "Trimmed at the start.", "LTRIM('007', '0') → \"7\""),
    Function("RTRIM(text VARCHAR, characters VARCHAR?) VARCHAR", "Trimmed at the end.", "RTRIM('7.0', '.0') → \"7\""),
    Function("LPAD(text VARCHAR, length INT, padding VARCHAR=' ') VARCHAR", "Padded at the start, or cut, to a length.",
             "LPAD('7', 3, '0') → \"007\"", bounded("{1}", "lpad({0}, {1}, {2})"), f"{TOO_LONG}, or the padding is empty"),
    Function("RPAD(text VARCHAR, length INT, padding VARCHAR=' ') VARCHAR", "Padded at the end, or cut, to a length.",
             "RPAD('7', 3, '.') → \"7..\"", bounded("{1}", "rpad({0}, {1}, {2})"), f"{TOO_LONG}, or the padding is empty"),
    Function("REPEAT(text VARCHAR, count BIGINT) VARCHAR", "The text, several times.", "REPEAT('ab', 2) → \"abab\"",
             bounded("strlen({0}) * {1}", "repeat({0}, {1})"), TOO_LONG),
    Function("REPLACE(text VARCHAR, old VARCHAR, new VARCHAR) VARCHAR", "With every occurrence replaced.",
             "REPLACE('a-b-c', '-', '') → \"abc\"",
             "CASE WHEN strlen({2}) <= strlen({1}) + 8 THEN replace({0}, {1}, {2}) ELSE "
             + bounded(_GROWTH, "replace({0}, {1}, {2})") + " END", TOO_LONG),
    Function("TRANSLATE(text VARCHAR, old VARCHAR, new VARCHAR) VARCHAR", "With characters swapped one for one.",
             "TRANSLATE('1,5', ',', '.') → \"1.5\""),
    Function("REVERSE(text VARCHAR) VARCHAR", "Backwards.", "REVERSE('fir') → \"rif\""),
    Function("STRPOS|INSTR(text VARCHAR, part VARCHAR) BIGINT", "Where the part first occurs, or 0, as `POSITION(part IN text)`.",
             "STRPOS('willow', 'l') → 3"),
    Function("CONTAINS(text VARCHAR, part VARCHAR) BOOLEAN", "Whether the part occurs.", "CONTAINS('oak', 'a') → true"),
    Function("STARTS_WITH|PREFIX(text VARCHAR, part VARCHAR) BOOLEAN", "Whether the text starts with the part.",
             "STARTS_WITH('oak', 'o') → true"),
    Function("ENDS_WITH|SUFFIX(text VARCHAR, part VARCHAR) BOOLEAN", "Whether the text ends with the part.",
             "ENDS_WITH('oak', 'o') → false"),
    Function("STRING_SPLIT|SPLIT|STR_SPLIT|STRING_TO_ARRAY(text VARCHAR, separator VARCHAR) VARCHAR[]",
             "The parts between separators.", "STRING_SPLIT('a,b', ',') → [\"a\",\"b\"]"),
    Function("SPLIT_PART(text VARCHAR, separator VARCHAR, position BIGINT) VARCHAR",
             "One part between separators, or empty text.", "SPLIT_PART('a@b.org', '@', 2) → \"b.org\"",
             fails=BAD_ARGUMENT),
    Function("ASCII|UNICODE|ORD(text VARCHAR) INT", "The first character's code point.", "ASCII('A') → 65"),
    Function("CHR(code INT) VARCHAR", "The character with a code point.", "CHR(65) → \"A\"", fails=BAD_ARGUMENT),
    Function("STRIP_ACCENTS(text VARCHAR) VARCHAR", "Without accents.", "STRIP_ACCENTS('élan') → \"elan\""),
    Function("NFC_NORMALIZE(text VARCHAR) VARCHAR", "In Unicode's composed form.",
             "LENGTH(NFC_NORMALIZE('e' || CHR(769))) → 1"),
    Function("LEVENSHTEIN(first VARCHAR, second VARCHAR) BIGINT", "How many single bytes must be edited.",
             "LEVENSHTEIN('oak', 'yak') → 1",
             bounded("strlen({0}) * strlen({1})", "levenshtein({0}, {1})", 10**8, "BIGINT"), "the texts are too long"),
    Function("JARO_WINKLER_SIMILARITY(first VARCHAR, second VARCHAR) DOUBLE", "Likeness, from 0 to 1.",
             "JARO_WINKLER_SIMILARITY('oak', 'oak') → 1"),
    Function("MASK(text VARCHAR) VARCHAR", "Capitals as `X`, other letters as `x`, digits as `n`, the rest as `-`.",
             "MASK('Oak 42') → \"Xxx-nn\"", _MASKED.format("{0}")),
    Function("MASK_KEEP_LEFT(text VARCHAR, count INT) VARCHAR", "Masked, but for the first characters.",
             "MASK_KEEP_LEFT('555-0101', 3) → \"555-nnnn\"",
             "(left({0}, greatest({1}, 0)) || " + _MASKED.format("substring({0}, greatest({1}, 0) + 1)") + ")",
             BAD_ARGUMENT),
    Function("MASK_KEEP_RIGHT(text VARCHAR, count INT) VARCHAR", "Masked, but for the last characters.",
             "MASK_KEEP_RIGHT('555-0101', 4) → \"nnn-0101\"",
             "(" + _MASKED.format("left({0}, greatest(length({0}) - greatest({1}, 0), 0))")
             + " || right({0}, greatest({1}, 0)))", BAD_ARGUMENT),
    Function("DAMERAU_LEVENSHTEIN(a VARCHAR, b VARCHAR) BIGINT", "As LEVENSHTEIN, with a swap of neighbours as one edit.",
             "DAMERAU_LEVENSHTEIN('oak', 'aok') → 1"),
    Function("HAMMING(a VARCHAR, b VARCHAR) BIGINT", "In how many bytes two texts of one length differ.",
             "HAMMING('oak', 'oat') → 1", fails="the texts differ in length"),
    Function("JARO_SIMILARITY(a VARCHAR, b VARCHAR) DOUBLE", "From 0 to 1.", "JARO_SIMILARITY('oak', 'oak') → 1"),
    Function("BIT_LENGTH(text VARCHAR) BIGINT", "The number of bits in its UTF-8.", "BIT_LENGTH('é') → 16"),
]
# fmt: on
