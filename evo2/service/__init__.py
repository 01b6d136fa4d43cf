"""An agent in service: daily work, the register of its faults, and the gate before each new version."""
