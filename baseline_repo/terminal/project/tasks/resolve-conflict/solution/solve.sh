#!/bin/sh
grep '^[a-z]' packages.txt | grep -v 'click==8.9' | sort > new && mv new packages.txt
