#!/bin/sh
sed '/^\[cache/,$ s/^timeout = 30/timeout = 45/' service.ini > new && mv new service.ini
