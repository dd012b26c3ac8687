"""`compress`: a table in; its code table out."""

from collections.abc import Sequence

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import compression_line, compression_metrics, encoding_notes
from krimp_spark.engine.files import Location
from krimp_spark.engine.krimp_models import TableModel, save_model
from krimp_spark.engine.reading import read_table
from krimp_spark.frames.patterns import code_table
from krimp_spark.report import model_charts as exhibits
from krimp_spark.settings.schema import Settings


def compress(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    model, encoding = code_table(read_table(folder.spark, sources[0], settings), settings)
    save_model(TableModel(model, encoding.recoding), folder / "model")
    metrics = compression_metrics(model.compression)
    sections = [exhibits.patterns(model.compression.table, model.vocabulary, {}, [])]
    return Outcome([compression_line(model.compression)], encoding_notes(encoding), metrics=metrics, sections=sections)
