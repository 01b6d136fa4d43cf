# aider's own settings. Others to try: edit-format, architect, map-tokens, lint-cmd, and test-cmd with auto-test.
edit-format: diff
yes-always: true

# The answer is the workspace, so aider commits nothing and keeps its own files elsewhere.
auto-commits: false
dirty-commits: false
gitignore: false
input-history-file: /tmp/aider.input.history
chat-history-file: /tmp/aider.chat.history.md

# There is no terminal and no network.
pretty: false
fancy-input: false
analytics: false
check-update: false
show-release-notes: false
show-model-warnings: false
detect-urls: false
