# Leave in .git only what HEAD, and the tags behind it, can reach. Prints "clean" if there was nothing else.
set -e
[ -e .git ] || { echo clean; exit; }
if [ ! -d .git ] || ! command -v git > /dev/null; then rm -rf .git; exit; fi
export GIT_DIR="$PWD/.git"
git rev-parse --quiet --verify HEAD > /dev/null || { rm -rf .git; exit; }

kept=$(git for-each-ref --merged HEAD --format='%(refname)' refs/tags)
reachable=$(printf 'HEAD\n%s\n' "$kept" | git rev-list --objects --stdin | wc -l)
stored=$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)
if [ "$stored" -eq "$reachable" ] && [ ! -d .git/modules ]; then echo clean; exit; fi

printf '%s\n%s\n' "$(git symbolic-ref --quiet HEAD || true)" "$kept" > .git/kept
git for-each-ref --format='%(refname)' | grep -vxFf .git/kept | sed 's/^/delete /' | git update-ref --no-deref --stdin
(cd .git && rm -rf kept logs worktrees modules lost-found ./*_HEAD ./*MSG AUTO_MERGE objects/pack/*.keep)
(cd .git/objects && rm -rf info/commit-graph* pack/multi-pack-index*)
git repack -a -d -q --window=0
rm -f .git/objects/info/alternates
git prune --expire=now
