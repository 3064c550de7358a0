#!/bin/sh
(
set -e
python3 - <<'EOF'
import tarfile
names = sorted(m.name.removeprefix('./') for m in tarfile.open('release.tar.gz', 'r:gz') if m.isfile())
assert names == ['site-1.4/css/main_v2.css', 'site-1.4/index.html'], names
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
