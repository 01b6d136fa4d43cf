# Claude Code reads this before each command. Its own grep and find list files in the order that their threads finish,
# which would end replay, so they get one thread.
eval "$(declare -f grep find | command sed 's/ --ignore-files --hidden/ -J1&/; s/ -S dfs/ -j1&/')"
