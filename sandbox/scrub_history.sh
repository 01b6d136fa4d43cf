# Leave in .git only what HEAD, and the tags behind it, can reach. Prints "clean" if there was nothing else.
set -e
[ -e .git ] || { echo clean; exit; }
if [ ! -d .git ] || ! command -v git > /dev/null; then rm -rf .git; exit; fi
export GIT_DIR="$PWD/.git"
git rev-parse --quiet --verify HEAD > /dev/null || { rm -rf .git; exit; }

merged_tags() { git for-each-ref --merged HEAD --format='%(refname)' refs/tags; }
reachable=$({ echo HEAD; merged_tags; } | git rev-list --objects --stdin | wc -l)
stored=$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)
if [ "$stored" -eq "$reachable" ] && [ ! -d .git/modules ]; then echo clean; exit; fi

scrub() (
    # A checked-out submodule is scrubbed, not removed: without its repository, `git status` and `git diff` fail.
    git -c core.quotePath=false ls-files --stage | grep '^160000' | cut -f2- | while IFS= read -r path; do
        if [ -e "$path/.git" ] && module=$(git rev-parse --resolve-git-dir "$PWD/$path/.git" 2> /dev/null); then
            (cd "$path"; GIT_DIR=$module; ! git rev-parse --quiet --verify HEAD > /dev/null || scrub)
        fi
    done
    { git symbolic-ref --quiet HEAD || true; merged_tags; } > "$GIT_DIR/kept"
    git for-each-ref --format='%(refname)' | grep -vxFf "$GIT_DIR/kept" | sed 's/^/delete /' |
        git update-ref --no-deref --stdin
    (cd "$GIT_DIR" && rm -rf logs worktrees lost-found ./*_HEAD ./*MSG AUTO_MERGE objects/pack/*.keep)
    (cd "$GIT_DIR/objects" && rm -rf info/commit-graph* pack/multi-pack-index*)
    git repack -a -d -q --window=0
    rm -f "$GIT_DIR/objects/info/alternates"
    git prune --expire=now
)
scrub
# A module with no `kept` file is not checked out, so it may be from a later commit.
modules=$(find .git -path '.git/modules/*' -type d -name objects -prune)
printf '%s\n' "$modules" | while IFS= read -r objects; do
    [ ! -d "$objects/pack" ] || [ -e "${objects%/*}/kept" ] || rm -rf "${objects%/*}"
done
rm -f .git/kept
