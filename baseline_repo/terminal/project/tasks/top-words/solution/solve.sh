#!/bin/sh
tr -cs A-Za-z '\n' < speech.txt | tr A-Z a-z | grep -vxFf stop.txt | sort | uniq -c |
  sort -k1,1nr -k2 | head -3 | awk '{ print $2, $1 }' > top.txt
