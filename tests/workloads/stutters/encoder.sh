# shellcheck shell=bash
# Keeps its CPU for as many milliseconds as each line of its input says.
while read -r ms; do
    end=$((${EPOCHREALTIME/./} + ms * 1000))
    while ((${EPOCHREALTIME/./} < end)); do :; done
done
