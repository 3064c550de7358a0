#!/bin/sh
# Rebuilds tasks/ from documents.jsonl, whose texts are model-written. Needs `metaopt` on the PATH.
set -e
cd "$(dirname "$0")"
metaopt cdr build documents.jsonl -o tasks/clean.jsonl --force --style concise_brief --tasks 175 \
    --track agnostic_m --operator clean_html_mapper --operator remove_specific_chars_mapper
metaopt cdr build documents.jsonl -o tasks/filter.jsonl --force --style concise_brief --tasks 48 \
    --track atomic_f --operator words_num_filter
