#!/bin/sh
python3 - <<'EOF'
import tarfile
with tarfile.open('release.tar.gz', 'w:gz') as archive:
    archive.add('site', 'site-1.4', filter=lambda member: None if '/_' in member.name else member)
EOF
