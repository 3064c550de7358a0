#!/bin/sh
awk 'NR > 1 && $2 != -999 { sum += $1 == "b" ? ($2 - 32) / 1.8 : $2; n++ }
  END { printf "%.1f\n", sum / n }' readings.tsv > mean.txt
