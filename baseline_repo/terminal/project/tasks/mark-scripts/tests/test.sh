#!/bin/sh
(
set -e
test -x tools/deploy
test -x tools/db/migrate.rb
test ! -x tools/lib.sh
test ! -x tools/HELP
)
echo $(($? == 0)) > /logs/verifier/reward.txt
