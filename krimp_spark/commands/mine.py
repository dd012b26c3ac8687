"""`mine`: a table in; its closed itemsets out."""

from collections.abc import Sequence

from pyspark.sql import Observation
from pyspark.sql import functions as F

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import encoding_notes
from krimp_spark.engine.files import Location
from krimp_spark.engine.reading import read_table
from krimp_spark.frames.patterns import closed_itemsets
from krimp_spark.progress import stage
from krimp_spark.settings import Settings


def mine(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    mined = closed_itemsets(read_table(folder.spark, sources[0], settings), settings)
    written = Observation()
    with stage("mine", "Mining on all partitions"):
        mined.itemsets.observe(written, F.count("*").alias("itemsets")).write.parquet((folder / "itemsets").uri)
    summary = f"Found {written.get['itemsets']:,} closed itemsets at support {mined.min_support:,}."
    return Outcome([summary], encoding_notes(mined.encoding), written.get, {"min_support": mined.min_support})
