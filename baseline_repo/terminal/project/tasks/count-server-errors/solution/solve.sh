#!/bin/sh
find log -name 'access*' -exec cat {} + | awk '$4 >= 500 { n++ } END { print n }' > answer.txt
