"""`mine`: a table in; its closed itemsets out."""

from collections.abc import Sequence

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import encoding_notes
from krimp_spark.engine.files import Location
from krimp_spark.engine.reading import read_table
from krimp_spark.engine.writing import write_derived
from krimp_spark.frames.patterns import closed_itemsets
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings


def mine(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    stay_here = folder.spares_spark(settings.spark)
    mined = closed_itemsets(read_table(folder.spark, sources[0], settings), settings, stay_here)
    with stage("write", "Mining on all partitions, and writing the itemsets"):
        n_itemsets = write_derived(mined.source, {"itemsets": mined.itemsets}, folder)
    summary = f"Found {n_itemsets:,} closed itemsets at support {mined.min_support:,}."
    return Outcome(
        [summary], encoding_notes(mined.encoding), {"itemsets": n_itemsets}, {"min_support": mined.min_support}
    )
