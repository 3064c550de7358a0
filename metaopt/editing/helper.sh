#!/bin/sh
# An outside editor's way to metaopt. It hands over files, since the sandbox allows little else.
set -eu
cd "$METAOPT_CHECKOUT"
export GIT_INDEX_FILE="${GIT_INDEX_FILE:-$PWD/.git/index}"

# Writes the commit, the number of arguments and the arguments, each ended by a zero byte, then a pack.
snapshot() {
    draft=$(mktemp "$METAOPT_REQUESTS/.XXXXXXXX")
    cp "$GIT_INDEX_FILE" "$draft.index"
    # An empty repository inside the checkout cannot be added, and is no part of the edit.
    GIT_INDEX_FILE=$draft.index git add --all --ignore-errors || [ $? = 1 ]
    tree=$(GIT_INDEX_FILE=$draft.index git write-tree)
    head=$(git rev-parse --quiet --verify HEAD || true)
    commit=$(git commit-tree ${head:+-p "$head"} "$tree" </dev/null)
    printf '%s\0' "$commit" $# "$@" >"$draft"
    printf '%s\n^%s\n' "$commit" "$METAOPT_TREE" | git pack-objects --quiet --revs --stdout >>"$draft"
    name=${draft##*/.}
}

case ${1:-} in
begin)
    git init --quiet --template= --initial-branch=work
    # Otherwise every commit would start a second git, to look for housekeeping.
    printf '[user]\nname = editor\nemail = editor@localhost\n[maintenance]\nauto = false\n' >>.git/config
    mkdir .git/info
    echo '* -text -ident -filter -working-tree-encoding' >.git/info/attributes
    cp "$METAOPT_EVIDENCE/.exclude" .git/info/exclude
    git update-index --add -z --stdin <"$METAOPT_EVIDENCE/.files"
    git commit --quiet --no-verify --message "$2"
    ;;
submit)
    snapshot
    mv "$draft" "$METAOPT_REQUESTS/.submitted"
    ;;
*)
    snapshot "$@"
    mv "$draft" "$METAOPT_REQUESTS/$name"
    until [ -f "$METAOPT_EVIDENCE/replies/$name" ]; do sleep 0.05; done
    cat "$METAOPT_EVIDENCE/replies/$name"
    ;;
esac
