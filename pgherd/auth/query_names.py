"""Bind the names in `auth.query` to objects, so that it can run with only pg_catalog in its path.

A name is sought where the look-up role would seek it, but only among objects that an ordinary role cannot
have planted. Each argument is cast to the function's own type, so that no later overload fits it better."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import asyncpg

MAX_RELATIONS = 16

_NAME = r'"(?:""|[^"])+"|[^\W\d][\w$]*'
_TOKEN = re.compile(
    rf"""\s+|--[^\n]*|/\*.*?\*/|[eE]'(?:\\.|''|[^'\\])*'|'(?:''|[^'])*'
    |(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)|\$[0-9]+|=>|:=|{_NAME}|.""",
    re.DOTALL | re.VERBOSE,
)

# The owner could be the look-up role anyway. Or it reads the secrets itself, as itself, in its own schema.
_FUNCTIONS = """
SELECT p.oid, nspname AS schema, quote_ident(nspname) AS quoted_schema, pronargs - pronargdefaults AS least,
       ARRAY(SELECT CASE WHEN typtype <> 'p' AND provariadic = 0 THEN format_type(t.oid, -1) END
             FROM unnest(proargtypes::oid[]) WITH ORDINALITY AS a(oid, place) JOIN pg_type t USING (oid)
             ORDER BY place) AS types,
       pg_has_role(proowner, current_user, 'MEMBER') OR prosecdef AND proowner = nspowner AND (
           has_column_privilege(proowner, 'pg_authid', 'rolpassword', 'SELECT')
           OR has_column_privilege(proowner, 'pg_shadow', 'passwd', 'SELECT')) AS is_trusted
FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE proname = $1"""
_RELATIONS = """
SELECT c.oid, nspname AS schema, quote_ident(nspname) AS quoted_schema,
       pg_has_role(relowner, current_user, 'MEMBER') AS is_trusted
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relname = $1"""
_STILL_THERE = """
SELECT (SELECT count(*) FROM pg_proc WHERE oid = ANY($1::oid[]))
    + (SELECT count(*) FROM pg_class WHERE oid = ANY($2::oid[]))"""


class UntrustedNameError(asyncpg.InterfaceError):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} belongs to an ordinary role, and may have been planted: "
            "give it to a superuser or to the backend URL's user"
        )


def tokens_of(query: str) -> list[str]:
    """Joined, they are the query again."""
    return [match[0] for match in _TOKEN.finditer(query)]


def is_blank(token: str) -> bool:
    return token.isspace() or token.startswith(("--", "/*"))


def _name_in(token: str) -> str | None:
    if not re.fullmatch(_NAME, token):
        return None
    is_quoted = token.startswith('"')
    return token[1:-1].replace('""', '"') if is_quoted else token.encode().lower().decode()


def _arguments(words: list[str], opening: int) -> list[range]:
    """Where each argument lies, of the call whose parenthesis is at `opening`."""
    arguments, start, depth = [], opening + 1, 0
    for place in range(opening, len(words)):
        depth += (words[place] in ("(", "[")) - (words[place] in (")", "]"))
        if depth == 0 or (depth == 1 and words[place] == ","):
            arguments.append(range(start, place))
            start = place + 1
        if depth == 0:
            break
    return [argument for argument in arguments if argument]


@dataclass(frozen=True)
class BoundQuery:
    text: str
    columns: int
    functions: frozenset[int] = frozenset()
    relations: frozenset[int] = frozenset()

    async def still_holds(self, connection: asyncpg.Connection) -> bool:
        """Once an object has been dropped, anyone might make another of its name."""
        count = len(self.functions) + len(self.relations)
        return not count or count == await connection.fetchval(_STILL_THERE, self.functions, self.relations)


class Binder:
    """For one query in one database. `find_path` gives the schemas that the look-up role searches.

    A name with its schema is taken as it is if no trusted role has it, unless `demands_trust`."""

    def __init__(
        self,
        connection: asyncpg.Connection,
        find_path: Callable[[], Awaitable[list[str]]],
        *,
        demands_trust: bool,
    ) -> None:
        self._connection = connection
        self._find_path = find_path
        self._demands_trust = demands_trust
        self._path: list[str] | None = None
        self._functions: set[int] = set()
        self._relations: set[int] = set()
        self._passed_over: str | None = None

    async def bind(self, query: str) -> BoundQuery:
        """Runs nothing of the query. Raises what the server says of it, or UntrustedNameError."""
        text = await self._bind_functions(query)
        while True:
            try:
                statement = await self._connection.prepare(text)
            except (asyncpg.UndefinedTableError, asyncpg.UndefinedFunctionError) as error:
                is_relation = isinstance(error, asyncpg.UndefinedTableError) and error.position
                if is_relation and (bound := await self._bind_relation(text, int(error.position) - 1)):
                    text = bound
                    continue
                if self._passed_over:
                    raise UntrustedNameError(self._passed_over) from None
                raise
            columns = len(statement.get_attributes())
            return BoundQuery(text, columns, frozenset(self._functions), frozenset(self._relations))

    async def _choose(
        self, name: str, objects: list[asyncpg.Record], schema: str | None
    ) -> list[asyncpg.Record]:
        """The trusted ones of the first schema that has any."""
        if objects and schema is None and self._path is None:
            self._path = await self._find_path()
        for each in [schema] if schema is not None else self._path or ():
            there = [one for one in objects if one["schema"] == each]
            if trusted := [one for one in there if one["is_trusted"]]:
                return trusted
            if there:
                self._passed_over = f"{each}.{name}"
                if schema is not None and self._demands_trust:
                    raise UntrustedNameError(self._passed_over)
        return []

    async def _bind_relation(self, text: str, position: int) -> str | None:
        token = tokens_of(text[position:])[0]
        name = _name_in(token)
        if (
            name is None
            or text[position + len(token) :].lstrip().startswith(".")
            or len(self._relations) >= MAX_RELATIONS
        ):
            return None
        chosen = await self._choose(name, await self._connection.fetch(_RELATIONS, name), None)
        if not chosen:
            return None
        self._relations.add(chosen[0]["oid"])
        return f"{text[:position]}{chosen[0]['quoted_schema']}.{text[position:]}"

    async def _bind_functions(self, query: str) -> str:
        tokens = tokens_of(query)
        places = [place for place, token in enumerate(tokens) if not is_blank(token)]
        words = [tokens[place] for place in places]
        for at in range(1, len(words) - 1):
            name, before = _name_in(words[at]), words[at - 1].lower()
            if name is None or words[at + 1] != "(" or before in ("as", "with"):
                continue
            schema = _name_in(words[at - 2]) if before == "." else None
            functions = await self._connection.fetch(_FUNCTIONS, name)
            if schema in (None, "pg_catalog") and any(one["schema"] == "pg_catalog" for one in functions):
                continue
            arguments = _arguments(words, at + 1)
            fitting = [
                one
                for one in functions
                if one["least"] <= len(arguments) <= len(one["types"]) or None in one["types"]
            ]
            chosen = await self._choose(name, fitting, schema)
            self._functions |= {one["oid"] for one in chosen}
            if chosen and schema is None:
                tokens[places[at]] = (
                    tokens[places[at]].removesuffix(words[at]) + f"{chosen[0]['quoted_schema']}.{words[at]}"
                )
            for argument, kind in zip(
                arguments, chosen[0]["types"] if len(chosen) == 1 else (), strict=False
            ):
                is_named = len(argument) > 2 and words[argument[1]] in ("=>", ":=")
                if kind is not None and not is_named:
                    tokens[places[argument[0]]] = "CAST(" + tokens[places[argument[0]]]
                    tokens[places[argument[-1] + 1]] = f" AS {kind})" + tokens[places[argument[-1] + 1]]
        return "".join(tokens)
