"""Repairing the traffic itself: finding losses, and putting back the views and sessions that they took.

Start with `pipeline.py`, and then `slots.py`. These words are used throughout:

| Word | Meaning |
|---|---|
| stream | One visitor's records in the order of time. It is *whole* if no loss touched it. |
| trace | A request that is no view, but whose referrer names a page |
| witness | A request whose referrer names a page that has no logged view |
| total loss | The whole site went unlogged. Any other loss, even of a whole section, leaves some lines. |
| ampute | To remove records on purpose, as a loss would |
| slot | A place beside a surviving view where views may be missing. That view is its *anchor*. |
| donor | What was missing from a slot of amputed streams, which is often nothing |
| candidate | A donor, or a whole session, that has been fitted to a slot of the damaged log |
| material | The sample's views followed by the damaged ones. Candidates are places in it. |

A comment such as `[slot]` says what an array is indexed by.
"""
