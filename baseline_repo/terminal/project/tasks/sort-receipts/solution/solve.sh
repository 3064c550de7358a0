#!/bin/sh
cd receipts
for file in *.txt; do
  month=$(sed -n 's/^Date: \(.......\).*/\1/p' "$file")
  mkdir -p "${month:=undated}" && mv "$file" "$month"
done
