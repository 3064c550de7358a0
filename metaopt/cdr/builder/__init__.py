"""Makes CDR-Bench tasks from the user's own documents."""

from metaopt.cdr.builder.core import build_tasks
from metaopt.cdr.builder.documents import Document, read_documents
from metaopt.cdr.builder.plan import Plan
from metaopt.cdr.builder.semantic import build_semantic_tasks

__all__ = ["Document", "Plan", "build_semantic_tasks", "build_tasks", "read_documents"]
