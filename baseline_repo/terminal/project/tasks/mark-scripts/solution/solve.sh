#!/bin/sh
for file in $(find tools -type f); do
  [ "$(head -c 2 "$file")" != '#!' ] || chmod +x "$file"
done
