"""A rule that tells wrong labels from unusual data, by the server's public set."""

from strategies.rules.label_audit.rule import LabelAudit

__all__ = ["LabelAudit"]
