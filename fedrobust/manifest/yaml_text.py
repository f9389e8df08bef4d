"""YAML to plain data.

Scalars stay text until a setting's type reads them, since YAML 1.1 takes `1e-2` for a string,
`010` for eight and `no` for false.
"""

from typing import Any

import yaml

from fedrobust.core.runtime.errors import InputError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 20
MAX_VALUES = 100_000
TOO_DEEP = f"nests deeper than the limit of {MAX_DEPTH} levels"


def parse_yaml(text: bytes | str, source: str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"{source}: is over the limit of {MAX_BYTES // 1024} KiB")
    try:
        reader = _Reader(source)
        documents = [reader.read(node, ()) for node in yaml.compose_all(text, _ShallowLoader)]
    except RecursionError:
        raise InputError(f"{source}: {TOO_DEEP}") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{source}: {_syntax_fault(error)}") from None
    except yaml.reader.ReaderError as error:
        cause = f"{error.reason} at position {error.position}"
        raise InputError(f"{source}: is not UTF-8 text ({cause}); save it as UTF-8") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise InputError(f"{source}: holds {len(documents)} YAML documents; remove the `---`")
    return documents[0] if documents else None


def _syntax_fault(error: yaml.MarkedYAMLError) -> str:
    parts = [(error.context, error.context_mark), (error.problem, error.problem_mark)]
    fault = ", ".join(f"{text} (line {mark.line + 1})" for text, mark in parts if text and mark)
    hint = "; use spaces, not tabs" if "'\\t'" in fault else ""
    if error.problem_mark and "\xa0" in (text := error.problem_mark.buffer or ""):
        line = text.partition("\xa0")[0].count("\n") + 1
        hint += f"; line {line} has a non-breaking space, which YAML does not count as a space"
    return f"is not valid YAML: {fault}{hint}"


class _ShallowLoader(yaml.SafeLoader):
    def fetch_more_tokens(self) -> None:
        """The scanner's time grows with the square of the depth, so stop it early."""
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_more_tokens()


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0

    def read(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self._values += 1
        if len(path) > MAX_DEPTH:
            raise InputError(f"{self._source}: {TOO_DEEP}")
        if self._values > MAX_VALUES:
            raise InputError(f"{self._source}: expands past the limit of {MAX_VALUES} values")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, (*path, str(index))) for index, item in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise InputError(f"{self._source}: the key on line {line} is not plain text")
            if key in lines:
                where = f"{self._source}: {'.'.join((*path, key))}"
                raise InputError(f"{where}: is repeated, on lines {lines[key]} and {line}")
            lines[key] = line
            result[key] = self.read(value_node, (*path, key))
        merged = result.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise InputError(f"{self._source}: `<<` on line {lines['<<']} needs a mapping")
            result = defaults | result
        return result
