#!/bin/sh
(
set -e
diff -u - service.ini <<'EOF'
; Timeouts are in seconds.
[database]
timeout = 30

[cache]
; timeout = 10 was too short
timeout = 45
size = 30
EOF
)
echo $(($? == 0)) > /logs/verifier/reward.txt
