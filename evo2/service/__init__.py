"""An agent in service: it does real tasks, its faults are tracked, and each new version must pass the gate."""
