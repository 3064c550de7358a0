#!/bin/sh
echo 2.4.0 | tee VERSION >> releases/index.txt
sed 's/Unreleased/2.4.0/' CHANGES.md > new && mv new CHANGES.md
