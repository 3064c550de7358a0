#!/bin/sh
find work -name '*.tmp' -o -name '*.bak' | grep -vxFf KEEP | xargs rm
