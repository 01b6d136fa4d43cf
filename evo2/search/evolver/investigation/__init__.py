"""The evolver's turns in a sandbox before it replies. docs/investigation.md describes them."""
