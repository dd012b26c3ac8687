import tomllib
from pathlib import Path

import pytest

from krimp_spark.errors import InputError
from krimp_spark.settings import loading
from krimp_spark.settings.schema import KrimpSettings, Settings
from krimp_spark.settings.values import support_count

DOCUMENTED = Path(__file__).parents[2] / "conf/settings.toml"


def load(file, overrides):
    return loading.load_settings(file, overrides, Path.read_bytes)


def test_the_commented_file_gives_every_default():
    assert load(DOCUMENTED, {}) == Settings()
    defaults = Settings().model_dump(mode="json", exclude_none=True, exclude={"gaps"})
    assert tomllib.loads(DOCUMENTED.read_text()) == defaults


def test_spark_options_may_be_unquoted(tmp_path):
    (file := tmp_path / "settings.toml").write_text('[spark.conf]\nspark.a.b = 0.5\n"spark.c" = true')
    assert load(file, {}).spark.conf == {"spark.a.b": "0.5", "spark.c": "true"}


def test_options_win_over_the_file(tmp_path):
    (file := tmp_path / "settings.toml").write_text('\ufeffseed = 1\n[impute]\nmethod = "sc"\nmax_iterations = 3')
    settings = load(file, {"seed": None, "impute__method": "kc"})
    assert (settings.seed, settings.impute.method, settings.impute.max_iterations) == (1, "kc", 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[logs]\nidle_minuts = 5", "no setting 'logs.idle_minuts'. Did you mean 'logs.idle_minutes'?"),
        ("min_support = 5", "Did you mean 'krimp.min_support'?"),
        ("[imput]", "Did you mean 'impute'?"),
        ('[impute]\nmethod = "mean"', "'impute.method' cannot be 'mean': input should be 'weighted', 'km'"),
        ("[krimp]\nmin_support = 0.5", "give a number of rows"),
        ('[logs]\nsite_hosts = "a.example"', "write a list"),
        ("[[gaps]]\nstart = 2024-05-01T00:00:00\nend = 2024-05-02T00:00:00Z", "'gaps.start' cannot be"),
        ("[[gaps]]\nstart = 2024-05-03T00:00:00Z\nend = 2024-05-02T00:00:00Z", "must end after it starts"),
        ("[[gaps]]\nstart = 2024-05-03T00:00:00Z", "give both"),
        ("[gaps]\nstart = 2024-05-03T00:00:00Z", "Write [[gaps]]"),
        ('[logs]\nsite_hosts = ["https://a.example"]', "bare host names"),
        ("seed = ", "is not TOML"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (file := tmp_path / "settings.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        load(file, {})
    assert message in str(raised.value)


@pytest.mark.parametrize(("given", "count"), [("7%", 7), ("7.01%", 8), (".001%", 1), (12, 12)])
def test_a_percentage_becomes_an_exact_count(given, count):
    assert support_count(KrimpSettings(min_support=given).min_support, 100) == count
