"""Running the real command line in this process, and reading what it wrote."""

import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from krimp_spark.commands.cli import main

_ORDER = "row_id", "session_id", "position", "imputation", "file", "line"


def in_order(table):
    order = [(name, "ascending") for name in _ORDER if name in table.column_names]
    return table.sort_by(order) if order else table


def read_sorted(folder):
    return in_order(pq.read_table(folder))


def read_listed(result, name):
    """Read a table of a result in an object store as the docs say: from the files that its manifest lists."""
    files = [file for file in json.loads((result / "manifest.json").read())["files"] if file.startswith(f"{name}/")]
    return in_order(pa.concat_tables(pq.read_table(pa.BufferReader((result / file).read())) for file in files))


def run_recipe(title, folder, environment):
    """Run the commands under one heading of the recipes, but for those that install, and return what they print."""
    text = (
        (Path(__file__).parents[1] / "docs/recipes.md").read_text().partition(f"## {title}\n")[2].partition("\n## ")[0]
    )
    script = re.sub(r"(?m)^(pip|make) .*", "", "".join(re.findall(r"(?s)```sh\n(.*?)```", text)))
    return subprocess.check_output(["bash", "-ec", script], cwd=folder, env=environment, text=True, timeout=900)


class Finished(NamedTuple):
    printed: str
    folder: Path

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())

    def read(self, name) -> pa.Table:
        """One of its tables, in the order of its ids."""
        return read_sorted(self.folder / name)

    def rows(self, name, *columns):
        table = self.read(name)
        return [tuple(row.values()) for row in table.select(columns or table.column_names).to_pylist()]

    def column(self, name, column):
        return self.read(name)[column].to_pylist()


class CommandLine(NamedTuple):
    folder: Path
    engine_options: tuple[str, ...] = ()

    def succeeds(self, *words, output="out", config=None):
        result = self._invoke(words, output, config)
        assert result.exit_code == 0, result.output
        return Finished(result.stdout, self.folder / output)

    def fails(self, *words, output="out", config=None):
        """The message of a run that must fail briefly, and leave nothing new behind."""
        before = self._files()
        result = self._invoke(words, output, config)
        message = result.stderr.partition("Error: ")[2]
        assert result.exit_code == 1, result.output
        assert 0 < len(message) < 600
        assert self._files() == before
        return message

    def _files(self):
        return {p: p.is_file() and p.read_bytes() for p in self.folder.rglob("*") if p.name != "settings.toml"}

    def _invoke(self, words, output, config):
        options = [*self.engine_options, "--output", output if "://" in output else self.folder / output]
        if config is not None:
            (self.folder / "settings.toml").write_text(config)
            options += ["--config", self.folder / "settings.toml"]
        return CliRunner().invoke(main, [str(word) for word in (*words, *options)], catch_exceptions=False)
