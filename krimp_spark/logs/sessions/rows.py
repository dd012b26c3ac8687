"""The rows that are shuffled by visitor: requests that may be views, and the traces that pages leave.

| Column | Meaning |
|---|---|
| `visitor`, `time`, `kind` | A hash; milliseconds since 1970; one of the kinds below |
| `path` | As it is published; null in a trace, unless that lies in a lost section |
| `server` | The server that logged it, or its series of files |
| `source` | The path that the referrer names, if that is a page of this site |
| `traits`, `referrer`, `channel` | As they are published; `traits` holds device, browser and system |
| `line`, `before`, `after` | Hashes that show duplicates |
| `count` | How many lines a trace stands for |
| `reason` | Why it is no view, once that is known |

Texts are dictionary-encoded.
"""

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Ints

# Requests that may be views: a sure one, a robot's, one that a page may have sent by itself, one that a page most
# likely sent by itself (a POST, or a path like an image's), and a part of a document.
VIEW, ROBOTS_VIEW, DOUBTFUL, UNLIKELY, PARTIAL = range(5)
LAST_VIEW_KIND = PARTIAL
# Traces: requests for an asset, for anything else that names a page as its referrer, and for robots.txt.
ASSET, OTHER_TRACE, ROBOTS_TXT = range(5, 8)

_BETWEEN_VISITORS = 1 << 35  # milliseconds, which make over a year


def clock_of(rows: pa.RecordBatch) -> Ints:
    """Return times that ascend through rows in the order of visitor and time, with a year between two visitors."""
    visitors, times = rows["visitor"].to_numpy(), rows["time"].to_numpy()
    steps = np.where(visitors[1:] != visitors[:-1], _BETWEEN_VISITORS, np.diff(times))
    return np.append(0, np.cumsum(steps))[: len(rows)]
