#!/bin/sh
# Stands in for systemctl and launchctl: notes each call, and fails if it is told to.
echo "$*" >>"$HOME/calls"
if [ -e "$HOME/broken" ]; then
  echo "Failed to connect to bus" >&2
  exit 1
fi
