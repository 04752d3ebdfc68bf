#!/bin/sh
# Stands in for systemctl and launchctl: notes each call, and fails those that hold the text of the file `broken`.
echo "$*" >>"$HOME/calls"
if [ -e "$HOME/broken" ]; then
  read -r text <"$HOME/broken"
  case "$*" in *"$text"*)
    echo "Failed to connect to bus" >&2
    exit 1
    ;;
  esac
fi
