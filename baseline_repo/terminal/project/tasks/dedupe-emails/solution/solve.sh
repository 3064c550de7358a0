#!/bin/sh
awk '!/^#/ && NF && !seen[$0 = tolower($1)]++' emails.txt > unique.txt
