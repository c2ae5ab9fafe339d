"""The base class and the field types that the config's sections share."""

import difflib
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from goldrun.schemas.dtypes import DTYPE_SPELLINGS, PRECISION_SPELLINGS, DTypeName, Precision
from goldrun.schemas.errors import suggest

HUB_PREFIX = "hf://"
#: Only the hub's own refs keep their slashes in a revision. Any other has them as %2F.
HUB_ADDRESS = re.compile(
    r"hf://(?P<repository>[^/]+/[^/@]+)(@(?P<revision>(?>refs/(pr/\d+|convert/[\w.-]+)|[^/]*)))?/(?P<path>[^/]+(/[^/]+)*)"
)
HUB_REPOSITORY = re.compile(r"hf://[^/]+/[^/@]+(@(refs/(pr/\d+|convert/[\w.-]+)|[^/]*))?")
_FUNCTION = re.compile(r"(?P<module>[\w.-]+?)(\.py)?:(?P<function>\w+)")


def function_in(source: str) -> tuple[Path, str, str] | None:
    """Splits a located `module:function` into its folder, its module and its function."""
    parts = None if source.startswith(HUB_PREFIX) else _FUNCTION.fullmatch(Path(source).name)
    return (Path(source).parent, parts["module"], parts["function"]) if parts else None


def mistake(message: str, *key: str | int) -> PydanticCustomError:
    """Makes an error for a validator to raise. `key` leads from the validated section to the mistake."""
    return PydanticCustomError("mistake", "{message}", {"key": key, "message": message})


class InheritedText(str):
    """Text from a file that the config extends. As a path, it is relative to that file."""

    folder: Path

    @classmethod
    def of(cls, text: str, folder: Path) -> Self:
        marked = cls(text)
        marked.folder = folder
        return marked


def _inherited_from(value: object) -> Path | None:
    """Returns the folder of the file that wrote a text, or the first one of several, unless that is the config."""
    if isinstance(value, list | dict):
        return _inherited_from(next(iter(value.values() if isinstance(value, dict) else value), None))
    return value.folder if isinstance(value, InheritedText) else None


#: Each of these folders defaults to that of the file which wrote the commands or modules that are found there.
_FOLDER_FOLLOWS = {"cwd": ("export", "convert", "run", "recover"), "folder": ("metrics",)}


class Section(BaseModel):
    """A part of the config. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, data: Any) -> Any:
        if data is None:  # A heading with nothing under it.
            return {}
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise mistake(f"unknown key. {suggest(key, cls.model_fields, most=30)}", key)
        for key in _FOLDER_FOLLOWS.keys() & cls.model_fields if isinstance(data, dict) else ():
            if folder := _inherited_from([data[name] for name in _FOLDER_FOLLOWS[key] if name in data]):
                data = {key: str(folder), **data}
        return data


def one_of(literal: Any, spellings: Mapping[str, str] | None = None) -> BeforeValidator:
    """Accepts a Literal's values in any letter case, and their other `spellings`."""
    choices = {choice.lower(): choice for choice in get_args(literal)}

    def normalise(value: object) -> str:
        text = str(value).strip().lower()
        text = (spellings or {}).get(text, text)
        if text not in choices:
            raise mistake(f"{value!r} is not a valid choice. {suggest(value, choices.values(), most=30)}")
        return str(choices[text])

    return BeforeValidator(normalise)


def _normal_kind(section: Any) -> Any:
    if not isinstance(section, dict):
        return section
    if "kind" in section:
        return section | {"kind": str(section["kind"]).lower()}
    for key in difflib.get_close_matches("kind", map(str, section), n=1, cutoff=0.7):
        raise mistake("unknown key. Did you mean 'kind'?", key)
    return section


#: This goes on a union whose branches are told apart by their `kind`.
BY_KIND = BeforeValidator(_normal_kind)


def located_by(locate: Callable[[Any, Path], Any]) -> WrapValidator:
    """Calls `locate` with the valid value, and the folder of the file in which that was written."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        return locate(handler(value), _inherited_from(value) or Path((info.context or {}).get("folder", Path.cwd())))

    return WrapValidator(validate)


def _absolute(path: Path, folder: Path) -> Path:
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise mistake(f"{path.parts[0]} is no user's home folder.") from None


def _locate(source: str, folder: Path) -> str:
    if not source.startswith(HUB_PREFIX):
        return str(_absolute(Path(source), folder))
    if not HUB_ADDRESS.fullmatch(source):
        raise mistake(f"{source!r} does not name a file. Write hf://owner/repo/path/to/file.")
    return source


def _locate_model(source: str, folder: Path) -> str:
    return source.rstrip("/") if HUB_REPOSITORY.fullmatch(source.rstrip("/")) else _locate(source, folder)


def _locate_function(source: str, folder: Path) -> str:
    if not function_in(source):
        raise mistake(f"{source!r} is not of the form module:function.")
    return _locate(source, folder)


def _split_words(command: object) -> object:
    if isinstance(command, list):
        return [str(word).lower() if isinstance(word, bool) else word for word in command]
    if not isinstance(command, str):
        return command
    words = shlex.split(command)
    if operator := next((word for word in words if word in ("&&", "||", "|", ";", ">", "<")), None):
        raise mistake(f'{operator} needs a shell, which commands do not pass through. Write [sh, -c, "..."].')
    return words


def _program(name: str, folder: Path) -> str:
    """A name is looked for on the path. Anything with a slash is relative to the config."""
    return str(folder / Path(name).expanduser()) if "/" in name else name


def _requirement(text: str, folder: Path) -> str:
    """A wheel's file is relative to the config."""
    text = text.strip()
    if text.endswith(".whl") and "://" not in text:
        return str(_absolute(Path(text), folder))
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,. -]*\])?\s*((==|[<>!~]=|[<>@;]).+)?", text):
        raise mistake(f"{text!r} names no package. Write NAME, NAME==VERSION or the path of a wheel.")
    return text


def _commands(build: Any) -> Any:
    several = isinstance(build, list) and all(isinstance(each, list) for each in build)
    return build if several else [build]


def _variables(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if not (name.isascii() and name.isidentifier()):
            raise mistake("is not a name for an environment variable.", name)
        if re.search(rf"\$\{{?{name}\b", variables[name]):
            raise mistake(f"is taken as it is written, so ${name} is not expanded. Write the whole value.", name)
    return variables


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _dimension(value: object) -> object:
    if isinstance(value, str) and value.strip().isdigit():
        return int(value)
    if (isinstance(value, str) and value) or (type(value) is int and value >= 0):
        return value
    raise mistake(f"{value!r} is not a size. Write a whole number, or a name that `dims` gives a size.")


#: The path is relative to the config file.
LocalPath = Annotated[Path, located_by(_absolute)]
#: This is an absolute path, or a file or a whole repository on the hub.
HubOrPath = Annotated[str, located_by(_locate_model)]
#: A `module:function` is located like a path.
FunctionSource = Annotated[str, located_by(_locate_function)]
#: Words are a list, or text that is split as a shell would.
Words = Annotated[list[str], BeforeValidator(_split_words)]
#: A command is a program and its arguments. It never passes through a shell.
Command = Annotated[Words, Field(min_length=1)]
#: This takes one command, or a list of them.
Commands = Annotated[list[Command], BeforeValidator(_commands)]
Program = Annotated[str, located_by(_program)]
Requirement = Annotated[str, located_by(_requirement)]
Environment = Annotated[dict[str, str], AfterValidator(_variables)]
Dimension = Annotated[int | str, BeforeValidator(_dimension)]
PrecisionField = Annotated[Precision, one_of(Precision, PRECISION_SPELLINGS)]
DTypeField = Annotated[DTypeName, one_of(DTypeName, DTYPE_SPELLINGS)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0, le=1e6)]
#: This lets a list of one be written without brackets.
ONE_OR_MORE = BeforeValidator(_listed)


class Export(Section):
    """A file or folder that a command makes. Any `model`, `file` or `labels` can be one."""

    export: Command
    """The command. It writes to `{output}`; `{python}` is the Python that runs goldrun."""
    depends_on: Annotated[list[LocalPath], ONE_OR_MORE] = []
    """Files and folders whose change reruns the command, besides those among its arguments."""
    cwd: LocalPath = Field(default=Path(), validate_default=True)
    """Where the command runs. The default is the config's folder."""
    timeout_s: Seconds = 3600
    """Time limit for the command."""


_PATH_OR_EXPORT = Discriminator(
    lambda value: (
        "<export>" if isinstance(value, dict | Export) else "<path>" if isinstance(value, str | Path) else None
    ),
    custom_error_type="source",
    custom_error_message="expected a path, an hf:// address or {export: COMMAND}",
)
_Exported = Annotated[Export, Tag("<export>")]
#: A source says where a file comes from: an absolute path, an hf:// address or an export command.
Source = Annotated[
    Annotated[str, BeforeValidator(str), located_by(_locate), Tag("<path>")] | _Exported, _PATH_OR_EXPORT
]
#: A model may also be a whole repository on the hub, or a `module:function` that is located like a path.
ModelSource = Annotated[
    Annotated[str, BeforeValidator(str), located_by(_locate_model), Tag("<path>")] | _Exported, _PATH_OR_EXPORT
]
