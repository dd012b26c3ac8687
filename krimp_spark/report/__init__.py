"""The page that tells people what a command did."""
