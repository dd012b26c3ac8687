"""`mine`: a table in; its closed itemsets out."""

from krimp_spark.commands.recording import Job
from krimp_spark.errors import check_row_count
from krimp_spark.itemsets import pipeline
from krimp_spark.partitions.progress import stage
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.patterns import mine_outcome
from krimp_spark.storage.writing import Output, write_tables
from krimp_spark.tables.encoding import learn_encoding


def mine(job: Job) -> Outcome:
    table, settings = job.table(), job.settings
    encoding = learn_encoding(table, settings.table, settings.krimp.max_values).not_empty()
    mined = pipeline.mine(encoding.rows(table, settings), encoding.vocabulary, encoding.least_support, settings.krimp)
    check_row_count(mined.n_rows, table.n_rows, "rows were read")
    with stage("write", "Mining on all partitions, and writing the itemsets"):
        itemsets = Output(pipeline.SCHEMA, lambda batch: [batch])
        written = write_tables(job.engine, mined.itemsets, {"itemsets": itemsets}, job.folder)
    return mine_outcome(written.n_rows["itemsets"], mined.min_support, encoding)
