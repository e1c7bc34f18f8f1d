"""Regular expressions (RE2, which runs in linear time), and URLs."""

from __future__ import annotations

from transform_core.expressions.functions.signature import BAD_ARGUMENT, Function

_AUTHORITY = r"^[A-Za-z][\w+.-]*://(?:[^/?#]*@)?"


def _url_part(pattern: str) -> str:
    return f"nullif(regexp_extract({{0}}, '{pattern}', 1), '')"


_QUERY = _url_part(r"^[^?#]*\?([^#]*)")

# fmt: off
FUNCTIONS = [
    Function("REGEXP_MATCHES|REGEXP_LIKE(text VARCHAR, pattern PATTERN, options OPTIONS?) BOOLEAN",
             "Whether the pattern occurs. The option `i` ignores case.", "REGEXP_MATCHES('a42', '\\d+') → true"),
    Function("REGEXP_FULL_MATCH(text VARCHAR, pattern PATTERN, options OPTIONS?) BOOLEAN",
             "Whether the whole text matches.", "REGEXP_FULL_MATCH('a42', '\\d+') → false"),
    Function("REGEXP_EXTRACT(text VARCHAR, pattern PATTERN, group INT?, options OPTIONS?) VARCHAR",
             "The first match, or one of its groups; empty text if there is none. The text comes first.",
             "REGEXP_EXTRACT('a42', '[a-z](\\d+)', 1) → \"42\""),
    Function("REGEXP_EXTRACT_ALL(text VARCHAR, pattern PATTERN, group INT?, options OPTIONS?) VARCHAR[]",
             "Every match.", "REGEXP_EXTRACT_ALL('1a22', '\\d+') → [\"1\",\"22\"]", fails=BAD_ARGUMENT),
    Function("REGEXP_REPLACE(text VARCHAR, pattern PATTERN, new VARCHAR, options OPTIONS?) VARCHAR",
             "With the first match replaced or, with the option `g`, every match. `\\1` is a group.",
             "REGEXP_REPLACE('(555) 01', '\\D', '', 'g') → \"55501\"", fails=BAD_ARGUMENT),
    Function("REGEXP_SPLIT_TO_ARRAY|STRING_SPLIT_REGEX(text VARCHAR, pattern PATTERN) VARCHAR[]",
             "The parts between matches.", "REGEXP_SPLIT_TO_ARRAY('a, b', ',\\s*') → [\"a\",\"b\"]"),
    Function("REGEXP_ESCAPE(text VARCHAR) VARCHAR", "A pattern that matches just this text.",
             "REGEXP_ESCAPE('a.b') → \"a\\\\.b\""),
    Function("URL_ENCODE|URL_ENCODE_PARAM(text VARCHAR) VARCHAR", "Percent-encoded.", "URL_ENCODE('a b') → \"a%20b\""),
    Function("URL_DECODE(text VARCHAR) VARCHAR", "Percent-decoded.", "URL_DECODE('a%20b') → \"a b\"",
             fails="the decoded bytes aren't UTF-8"),
    Function("URL_EXTRACT_PROTOCOL(url VARCHAR) VARCHAR", "A URL's scheme.",
             "URL_EXTRACT_PROTOCOL('https://example.org') → \"https\"", _url_part(r"^([A-Za-z][\w+.-]*):")),
    Function("URL_EXTRACT_HOST(url VARCHAR) VARCHAR", "A URL's host.",
             "URL_EXTRACT_HOST('https://example.org:8/a') → \"example.org\"",
             _url_part(_AUTHORITY + r"(\[[^\]]*\]|[^:/?#]*)")),
    Function("URL_EXTRACT_PATH(url VARCHAR) VARCHAR", "A URL's path.",
             "URL_EXTRACT_PATH('https://example.org/a/b?c') → \"/a/b\"",
             _url_part(r"^(?:[A-Za-z][\w+.-]*://[^/?#]*)?([^?#]*)")),
    Function("URL_EXTRACT_QUERY(url VARCHAR) VARCHAR", "A URL's query.",
             "URL_EXTRACT_QUERY('https://example.org/?a=1#top') → \"a=1\"", _QUERY),
    Function("URL_EXTRACT_PARAMETER(url VARCHAR, name VARCHAR) VARCHAR", "One parameter of a URL's query, decoded.",
             "URL_EXTRACT_PARAMETER('/find?a=1&q=red+oak', 'q') → \"red oak\"",
             f"url_decode(replace(list_filter(string_split({_QUERY}, '&'), lambda pair: starts_with(pair, {{1}} || '='))"
             "[1][length({1}) + 2:], '+', ' '))", "the decoded bytes aren't UTF-8"),
]
# fmt: on
