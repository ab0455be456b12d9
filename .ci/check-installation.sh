#!/usr/bin/env bash
# Install the last commit into a new environment outside the checkout, use it there, and delete it.
#
#   .ci/check-installation.sh wheel|git|editable pip|uv PYTHON [REQUIREMENT ...]
#   .ci/check-installation.sh git uv python3.12 'torch==2.11.*'
set -euo pipefail
if (($# < 3)) || [[ ! "$1 $2" =~ ^(wheel|git|editable)\ (pip|uv)$ ]]; then
    echo "usage: $0 wheel|git|editable pip|uv PYTHON [REQUIREMENT ...]" >&2
    exit 2
fi
origin=$1 installer=$2 python=$3
shift 3
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap '[[ -z ${server_pid:-} ]] || kill "$server_pid"; rm -rf "$work"' EXIT
trap 'echo "== FAILED: $BASH_COMMAND" >&2' ERR
git clone --quiet "$checkout" "$work/source"

echo "== A new environment, with the newest $installer"
if [[ $installer == pip ]]; then
    "$python" -m venv "$work/env"
    pip=("$work/env/bin/python" -m pip)
    "${pip[@]}" install --quiet --upgrade pip
    "${pip[@]}" --version
    build_wheel=("${pip[@]}" wheel --quiet --no-deps --wheel-dir)
else
    "$python" -m venv "$work/tools"
    "$work/tools/bin/pip" install --quiet uv
    mkdir "$work/bin" && ln -s "$work/tools/bin/uv" "$work/bin" # uv alone, without pip on the PATH
    PATH=$work/bin:$PATH
    uv --version
    uv venv --quiet --python "$python" "$work/env"
    pip=(uv pip)
    build_wheel=(uv build --quiet --wheel --out-dir)
fi
cd "$work"
unset PYTHONPATH
export VIRTUAL_ENV=$work/env PATH=$work/env/bin:$PATH

case $origin in
wheel)
    echo "== Building a wheel, which must contain the three packages and nothing else"
    "${build_wheel[@]}" dist ./source
    package=(dist/*.whl)
    diff <(git -C source ls-files trunsum preprocess |
        sed 's|^preprocess|trunsum_&|; /^trunsum.startup.*py$/p; s|^trunsum/startup|trunsum_startup|' |
        sort) \
        <(python -m zipfile --list "${package[0]}" | awk 'NR > 1 && !/dist-info|purelib/ { print $1 }' | sort)
    ;;
git) package=("git+file://$work/source") ;;
editable) package=(--editable ./source) ;;
esac

echo "== Installing ${package[*]} $*"
"${pip[@]}" install --quiet "${package[@]}" "$@"
python source/examples/demo/newswire.py .
[[ $origin == editable ]] || rm -rf source dist # nothing below may need them

echo "== Training and summarizing"
trunsum train corpora.yaml work --arch trunsum_tiny --max-tokens 500 --max-update 99 \
    --max-test-items 10
for engine in ctranslate2 torch; do
    printf 'A storm hit Oslo.\nRome has a new mayor.\n' |
        trunsum summarize work/model --engine "$engine" | tee summaries.txt
    [[ $(grep -c . summaries.txt) == 2 ]]
done

echo "== Serving"
mkfifo server.log
trunsum serve work/model --port 0 2>server.log &
server_pid=$!
exec 3<server.log
read -r _ _ url <&3
curl --fail --silent --show-error "$url" | grep -c '<textarea'
curl --fail --silent --show-error --write-out '\n' "$url/v1/summarize" \
    -H 'Content-Type: application/json' -d '{"texts": ["A storm hit Oslo."], "to": "en"}'
kill "$server_pid" && wait "$server_pid"
server_pid=

echo "== Adding an extra with the command that doctor gives"
trunsum doctor | tee doctor.txt
sed -n 's/^ *xlsx .*add it with: //p' doctor.txt | bash -ex
python -c 'import defusedxml, openpyxl'
echo "== Passed: $origin, $installer, $(python --version)"
