"""Giving conversions to their impressions: the notes, the rule, and the topic of credits."""
