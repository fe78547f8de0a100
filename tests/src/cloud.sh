#!/bin/sh
# A provider for the command driver: each machine is a file. Usage: cloud.sh FOLDER VERB [NAME]
set -eu
cd "$1"
verb=$2
echo "$(date +%s%N) $verb ${3:-}" >>calls

# A flag file makes the step fail, or hang with this process's id in `hanging`.
step() {
    if [ -e "fail-$1-$verb" ]; then
        echo "out of luck $1 $verb" >&2
        exit 1
    elif [ -e "hang-$1-$verb" ]; then
        echo $$ >hanging
        exec sleep 1000
    fi
}

step before
case $verb in
list) ls machines ;;
create) echo made >>"machines/$3" ;;
delete) rm "machines/$3" ;;
esac
step after
