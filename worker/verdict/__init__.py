"""The statistics of a report, with no words. docs/verdicts-method.md gives the method."""
