#!/bin/sh
# Stands in for a harness: shows what it was started with, and exits with the code that it is told.
trap 'exit 42' TERM
env
for argument; do echo "argument=$argument"; done
echo ready
read -r code
exit "${code:-0}"
