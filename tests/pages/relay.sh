#!/bin/bash
# relay.sh PROGRAM...: in a guest, serves PROGRAM's live page to relay.cjs until /out/done is there.
# A request for /end-program ends the program.
set -e
setsid "$@" &
program=$!
gputrace top --web 0 -p $program >/tmp/address &
top=$!
until [ -s /tmp/address ]; do
    kill -0 $top
    sleep 0.2
done
touch /out/ready
for ((number = 0; ; number++)); do
    until [ -e /out/ask-$number ] || [ -e /out/done ]; do sleep 0.2; done
    [ ! -e /out/done ] || break
    read -r method path </out/ask-$number
    : >/out/body-$number
    if [ "$path" = /end-program ]; then
        kill -- -$program
        printf '204|' >/out/answering
    else
        curl -s --noproxy '*' -X "$method" -w '%{http_code}|%{content_type}' -o /out/body-$number \
            "$(</tmp/address)${path#/}" >/out/answering || true
    fi
    mv /out/answering /out/answer-$number
done
kill $top
wait $top
