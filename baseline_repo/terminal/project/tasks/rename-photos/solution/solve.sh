#!/bin/sh
find photos -iname '*.jp*g' ! -name '*.jpg' | while read -r file; do mv "$file" "${file%.*}.jpg"; done
