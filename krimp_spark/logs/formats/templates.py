"""Formats of plain text, from nginx's `log_format`, Apache's `LogFormat` or a W3C `#Fields` line."""

import re
import shlex
from typing import NamedTuple

from krimp_spark.errors import InputError
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.variables import Variable, nginx_name, time_variable, variable

_APACHE_DIRECTIVE = re.compile(r"%[<>!\d,]*(?:\{([^}]*)\})?[<>]?(\^t[io]|[A-Za-z%])")
_NGINX_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_APACHE = {
    "a": "remote_addr",
    "h": "remote_addr",
    "l": "remote_ident",
    "u": "remote_user",
    "r": "request",
    "m": "request_method",
    "U": "uri",
    "s": "status",
    "V": "host",
    "v": "server_name",
    "b": "body_bytes_sent",
    "B": "body_bytes_sent",
    "O": "bytes_sent",
    "q": "query_string",
    "A": "server_addr",
}
_W3C = {
    "c-ip": "remote_addr",
    **dict.fromkeys(["originalip", "original-ip", "clientip", "client-ip", "real-ip"], "http_x_real_ip"),
    "x-host-header": "host",  # CloudFront's cs(Host) is the distribution's own name
    "cs-host": "host",
    "cs-username": "remote_user",
    "cs-method": "request_method",
    "cs-uri": "request_uri",
    "cs-uri-stem": "uri",
    "cs-uri-query": "args",
    "sc-status": "status",
    "sc-content-type": "sent_http_content_type",
    "sc(content-type)": "sent_http_content_type",
    "x-edge-request-id": "request_id",
    "s-computername": "hostname",
    "s-ip": "server_addr",
}
_W3C_TIMES = {"date": "%F", "time": "%T%f%K", "date-local": "%F", "time-local": "%T%f"}


class Step(NamedTuple):
    """One field, and the literal text that follows it."""

    name: str
    variable: Variable
    literal: str


class Template(NamedTuple):
    steps: list[Step]
    n_optional: int = 0  # how many of the last steps a line may lack
    ends_in_quotes: bool = True  # whether fields appended to its lines may be quoted
    has_ports: bool = False  # after its client addresses
    has_urls: bool = False  # whether its requests name the host that served them
    assumes_utc: bool = False  # whether times without an offset are taken for UTC, unless a zone is given

    @property
    def is_json(self) -> bool:
        return self.steps[0].literal.startswith("{") and not self.steps[0].name


def from_user(text: str) -> Template:
    """The format alone, or the whole directive as it stands in the server's configuration."""
    text = text.strip()
    try:
        if text.startswith(("log_format", "LogFormat")):
            directive, *words = shlex.split(text.replace("\\\n", "").removesuffix(";"), comments=True)
            strings = [word for word in words[1:] if not word.startswith("escape=")]
            text = words[0] if directive == "LogFormat" else "".join(strings)
    except ValueError, IndexError:
        raise InputError(f"The log format {text!r} is cut short, or has a quote that is not closed.") from None
    text = text.replace('\\"', '"').replace("\\t", "\t").removesuffix("\\n").strip()
    return from_nginx(text) if _NGINX_VARIABLE.search(text) else _from_apache(text)


def from_nginx(text: str) -> Template:
    first, *parts = _NGINX_VARIABLE.split(text)
    names = [braced or bare for braced, bare in zip(parts[::3], parts[1::3], strict=True)]
    return _joined(first, [Step(name, variable(name), after) for name, after in zip(names, parts[2::3], strict=True)])


def from_w3c(fields: str, separator: str) -> Template:
    steps = []
    for field in fields.lower().split():
        header = re.fullmatch(r"cs\((.+)\)", field)
        as_header = f"http_{nginx_name(header[1] if header else field)}"  # IIS names an added field after its header
        name = _W3C.get(field) or (as_header if header or as_header in v.VARIABLES else nginx_name(field))
        own = time_variable(_W3C_TIMES[field]) if field in _W3C_TIMES else variable(name)
        if field.endswith("-local") and field.removesuffix("-local") in fields.split():
            own = variable(name)
        steps.append(Step(name, own._replace(alphabet=v.ANYTHING, is_list=False), separator))
    return Template([*steps[:-1], *(last._replace(literal="") for last in steps[-1:])])


def _from_apache(text: str) -> Template:
    first, *parts = _APACHE_DIRECTIVE.split(text)
    steps = [Step("", variable(""), first)]
    for argument, letter, after in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        pattern = re.sub("^(begin|end):?", "", argument or "")
        if letter == "%" or (letter == "t" and not pattern):
            steps[-1] = steps[-1]._replace(literal=steps[-1].literal + ("%" + after if letter == "%" else "["))
            steps += [Step("time_local", variable("time_local"), "]" + after)] if letter == "t" else []
        elif letter == "t" and not pattern.endswith("_frac"):
            steps.append(Step("time", time_variable("%s" if pattern in ("sec", "msec", "usec") else pattern), after))
        else:
            header = nginx_name(argument or "")
            named = {"i": f"http_{header}", "o": f"sent_http_{header}", "C": f"cookie_{argument}"}.get(letter)
            name = named or ("realip_remote_addr" if argument == "c" else _APACHE.get(letter))
            other = Variable(v.OTHER, f"%{{{argument}}}{letter}" if argument else f"%{letter}")
            steps.append(Step(name or argument or letter, variable(name) if name else other, after))
    return _joined(steps[0].literal, steps[1:])


def _joined(first: str, steps: list[Step]) -> Template:
    """A field that follows another with nothing between them, as in `$uri$is_args$args`, is read as part of it."""
    joined = [Step("", Variable(v.OTHER, "start of the line", b""), first)] if first or not steps else []
    for step in steps:
        runs_on = joined and not joined[-1].literal and joined[-1].variable.role != v.TIME
        if runs_on and step.variable.role in (v.OTHER, v.QUERY):
            joined[-1] = joined[-1]._replace(literal=step.literal)
        else:
            joined.append(step)
    return Template(joined)
