#!/bin/sh
(
set -e
mkdir 'my in' none
echo hi > 'my in/a b.txt'
touch 'my in/c.md'
sh backup.sh 'my in' 'new/my out'
test "$(ls 'new/my out')" = 'a b.txt'
sh backup.sh none other
)
echo $(($? == 0)) > /logs/verifier/reward.txt
